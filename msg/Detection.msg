# One object in one frame.

uint32 id                  # Stays the same while the object is tracked. LearnNewClass takes it.
string label               # "unknown" when rejected.
int32 class_id             # -1 when rejected. It never changes for a class.
bool known
float32 score              # 0 to 1.
float32[4] box_xyxy        # In pixels of the source image.

# The class that came closest to its threshold. Empty if none gave this box a score.
string nearest_label
float32 nearest_score
float32 nearest_threshold

# The box around the object's visible surface, in metres. It holds only if has_3d is true.
bool has_3d
geometry_msgs/Pose pose
geometry_msgs/Vector3 size
