<?xml version="1.0" encoding="UTF-8"?>
<!--
  For receiving from a best-effort camera that has no profile. Such a camera's shared-memory segment
  is smaller than a frame, so this asks every sender for UDP, into a buffer that holds whole frames.
  It needs net.core.rmem_max of 4 MB or more. Do not use it with Humble's ROS_LOCALHOST_ONLY, which
  does not confine a transport that a profile adds.
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_udp</transport_id>
      <type>UDPv4</type>
      <receiveBufferSize>16777216</receiveBufferSize>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id> <!-- for what this node sends -->
      <type>SHM</type>
      <segment_size>16777216</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="owr_perception" is_default_profile="true">
    <rtps>
      <defaultUnicastLocatorList>
        <locator><udpv4/></locator>
      </defaultUnicastLocatorList>
      <userTransports>
        <transport_id>large_udp</transport_id>
        <transport_id>large_shared_memory</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
