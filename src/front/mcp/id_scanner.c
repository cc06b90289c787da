#include "front/mcp/id_scanner.h"

static void end_member(struct id_scanner *scanner)
{
    bool whole = scanner->length < sizeof scanner->member - 1;
    scanner->member[scanner->length] = '\0';
    scanner->length = 0;
    if (whole && text_starts(scanner->member, "\"id\":"))
        memcpy(scanner->id, scanner->member + 5, sizeof scanner->member - 5);
}

static void scan(struct id_scanner *scanner, char byte)
{
    if (scanner->in_string) {
        scanner->in_string = scanner->escaped || byte != '"';
        scanner->escaped = !scanner->escaped && byte == '\\';
    } else if (byte == '"') {
        scanner->in_string = true;
    } else if (byte == '{' || byte == '[') {
        if (scanner->depth++ == 0)
            return;
    } else if ((byte == '}' || byte == ']') && scanner->depth > 1) {
        scanner->depth--;
    } else if (scanner->depth == 1 && (byte == ',' || byte == '}')) {
        end_member(scanner);
        return;
    } else if (byte == ' ' || byte == '\t' || byte == '\r') {
        return;
    }
    if (scanner->depth && scanner->length < sizeof scanner->member - 1)
        scanner->member[scanner->length++] = byte;
}

void id_scanner_feed(struct id_scanner *scanner, const char *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        scan(scanner, data[i]);
}

json_t *id_scanner_result(struct id_scanner *scanner)
{
    return json_loads(scanner->id, JSON_DECODE_ANY, NULL);
}
