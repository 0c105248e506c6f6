int32 id
string name
bool base                  # Known from the start.
bool ignored               # Its objects are not reported.
uint32 examples
uint32 counterexamples
