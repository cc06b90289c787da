#include "backend/kubernetes/guest_map.h"

#include <elf.h>
#include <sha2.h>

#include "base/base64.h"
#include "base/file.h"
#include "base/program.h"

#define CONFIG_MAP_MAX MIB

/* Cuts off what the kernel does not load, as strip would: symbols alone would not fit. */
static bool strip(struct buffer *program)
{
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    size_t end = sizeof header;
    if (program->length < sizeof header)
        return false;
    memcpy(&header, program->data, sizeof header);
    for (size_t i = 0; i < header.e_phnum; i++) {
        size_t at = header.e_phoff + i * sizeof segment;
        if (at > program->length - sizeof segment)
            return false;
        memcpy(&segment, program->data + at, sizeof segment);
        end = MAX(end, segment.p_offset + segment.p_filesz);
    }
    header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
    memcpy(program->data, &header, sizeof header);
    program->length = MIN(program->length, end);
    return header.e_ident[EI_CLASS] == ELFCLASS64;
}

static int read_guest(struct buffer *program, struct error *err)
{
    scoped_free char *path = program_path("cubby-guest", err);
    if (!path)
        return error_result(err);
    if (file_read(AT_FDCWD, path, 64 * MIB, program) < 0)
        return fail(err, errno, "cannot read %.600s: %m", path);
    if (!strip(program) || program->length > CONFIG_MAP_MAX)
        return fail(err, ENOTSUP,
                    "%.600s must be a 64-bit program that loads at most 1 MiB, to fit in a "
                    "ConfigMap; build cubby with optimization",
                    path);
    return 0;
}

static int upload(const json_t *site, const char *name, const struct buffer *program,
                  struct error *err)
{
    scoped_buffer encoded = { 0 };
    base64_encode(&encoded, program->data, program->length);
    scoped_json *map =
        json_pack("{s:s, s:s, s:{s:s, s:{s:s, s:s}}, s:b, s:{s:s}}", "apiVersion", "v1", "kind",
                  "ConfigMap", "metadata", "name", name, "labels", "app.kubernetes.io/managed-by",
                  "cubby", "app.kubernetes.io/component", "guest", "immutable", true, "binaryData",
                  GUEST_MAP_KEY, buffer_text(&encoded));
    int result = kubectl_create(site, map, NULL, err);
    return result == -EEXIST ? 0 : result;
}

char *guest_map_provide(const json_t *site, struct error *err)
{
    scoped_buffer program = { 0 }, row = { 0 };
    char digest[SHA256_DIGEST_STRING_LENGTH];
    if (read_guest(&program, err) < 0)
        return NULL;
    SHA256Data((const uint8_t *)program.data, program.length, digest);
    /* No sandbox's name has a dot. */
    scoped_free char *name = xformat("cubby.guest.%.24s", digest);
    /* Asked for a table, the server leaves the contents out. */
    if (kubectl_text(site, WORDS("get", "configmap", name, "--ignore-not-found"), NULL, &row, err) <
            0 ||
        (!row.length && upload(site, name, &program, err) < 0))
        return NULL;
    return take(name);
}
