#include "base/text.h"

#include <stdlib.h>

bool pin_text_open(pin_text *text) {
    text->start = NULL;
    text->out = open_memstream(&text->start, &text->length);
    return text->out != NULL;
}

char *pin_text_close(pin_text *text) {
    bool failed = ferror(text->out) != 0;
    if (fclose(text->out) != 0 || failed) {
        free(text->start);
        return NULL;
    }
    return text->start;
}

/* The length of the valid sequence of two bytes or more at `text`, or 0. */
static size_t sequence_length(const unsigned char *text) {
    static const unsigned least[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = text[0] >= 0xf8 ? 0 : text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
    unsigned point = text[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80) {
            return 0;
        }
        point = point << 6 | (text[i] & 0x3fU);
    }
    int is_surrogate = point >= 0xd800 && point <= 0xdfff;
    return text[0] >= 0xc0 && point >= least[length] && point <= 0x10ffff && !is_surrogate ? length
                                                                                           : 0;
}

void pin_write_quoted(FILE *out, const char *text) {
    fputc('"', out);
    for (const unsigned char *at = (const unsigned char *)text; *at != '\0';) {
        size_t length = *at < 0x80 ? 1 : sequence_length(at);
        if (length == 0) {
            fprintf(out, "\\\\x%02x", *at);
        } else if (*at < 0x20 || *at == 0x7f) {
            fprintf(out, "\\u%04x", *at);
        } else if (*at == '"' || *at == '\\') {
            fprintf(out, "\\%c", *at);
        } else {
            fwrite(at, 1, length, out);
        }
        at += length > 0 ? length : 1;
    }
    fputc('"', out);
}
