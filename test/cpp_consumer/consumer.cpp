// scripts/check-installs builds this where there is no torch.
#include <owr_perception/action/learn.hpp>
#include <owr_perception/msg/detection_array.hpp>
#include <owr_perception/srv/find_objects.hpp>
#include <owr_perception/srv/learn_new_class.hpp>
#include <rosidl_typesupport_cpp/message_type_support.hpp>

int main() {
  using owr_perception::msg::DetectionArray;
  DetectionArray array;
  array.detections.emplace_back().label = "mug";
  const bool linked = rosidl_typesupport_cpp::get_message_type_support_handle<DetectionArray>();
  return linked && to_yaml(array).find("mug") != std::string::npos ? 0 : 1;
}
