/* Building a string of any length, for the caller to free(). */
#ifndef PIN_BASE_TEXT_H
#define PIN_BASE_TEXT_H

#include <stdbool.h>
#include <stdio.h>

typedef struct pin_text {
    FILE *out;
    char *start;
    size_t length;
} pin_text;

bool pin_text_open(pin_text *text);

/* The string, or NULL if memory ran out at any point. */
char *pin_text_close(pin_text *text);

/* Writes a quoted JSON string. A byte that is not part of valid UTF-8 becomes the text \xNN. */
void pin_write_quoted(FILE *out, const char *text);

#endif
