#include <pinalloc/status.h>

#define TEXT(major, minor, patch) #major "." #minor "." #patch
#define EXPANDED_TEXT(major, minor, patch) TEXT(major, minor, patch)

const char *pin_version(void) {
    return EXPANDED_TEXT(PIN_VERSION_MAJOR, PIN_VERSION_MINOR, PIN_VERSION_PATCH);
}
