# The sightings of what seems to be one unknown object.

uint32 id
uint32 sightings
string[] cameras
builtin_interfaces/Time last_seen
Picture[] pictures
