#include "backend/fly/config.h"

#include <elf.h>

#include "backend/backend.h"
#include "base/base64.h"
#include "base/file.h"
#include "guest/boxes/fly.h"

#define GUEST_MAX (16 * MIB)

/* Drops the symbols and debugging information, which are half of an unstripped file. */
static int strip(struct buffer *program, struct error *err)
{
    Elf64_Ehdr header = { 0 };
    uint64_t end = sizeof header;
    if (program->length >= sizeof header)
        memcpy(&header, program->data, sizeof header);
    if (header.e_machine != EM_X86_64 ||
        header.e_phoff + header.e_phnum * sizeof(Elf64_Phdr) > program->length)
        return fail(err, ENOTSUP,
                    "Fly Machines are x86-64 and this cubby's guest is not; put one that is in the "
                    "image as " FLY_GUEST ", and turn --fly-send-guest off");
    for (size_t i = 0; i < header.e_phnum; i++) {
        Elf64_Phdr segment;
        memcpy(&segment, program->data + header.e_phoff + i * sizeof segment, sizeof segment);
        end = MAX(end, segment.p_offset + segment.p_filesz);
    }
    header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
    memcpy(program->data, &header, sizeof header);
    program->length = MIN(program->length, end);
    return 0;
}

static int add_guest(json_t *config, struct error *err)
{
    scoped_buffer program = { 0 }, encoded = { 0 };
    scoped_free char *path = program_path("cubby-guest", err);
    if (!path)
        return error_result(err);
    if (file_read(AT_FDCWD, path, GUEST_MAX, &program) < 0)
        return fail(err, errno, "cannot read %s: %m", path);
    if (strip(&program, err) < 0)
        return error_result(err);
    base64_encode(&encoded, program.data, program.length);
    json_put(config, "files",
             json_pack("[{ss ss si}]", "guest_path", FLY_GUEST, "raw_value", buffer_text(&encoded),
                       "mode", 0700));
    return 0;
}

static json_t *main_process(const struct record *record)
{
    scoped_free char *expiry = backend_expiry_argument(record);
    return json_pack("[sss s oo]", FLY_GUEST, "fly", "serve", expiry,
                     json_format("%ju", (uintmax_t)record->limits.memory_bytes),
                     json_format("%ju", (uintmax_t)record->limits.pids));
}

json_t *fly_config_request(const struct record *record, struct error *err)
{
    const json_t *box = record->box;
    scoped_json *exec = main_process(record);
    /* With no restart, the guest's end is the Machine's. With no services, nothing is public. */
    scoped_json *config = json_pack(
        "{ss sO s{sO} s[{sO ss sb}] s{ss} sb s{ss} s{ss ss} s{sb} s{ss}}", "image", record->image,
        "guest", json_object_get(box, "size"), "init", "exec", exec, "processes", "exec", exec,
        "user", "root", "ignore_app_secrets", true, "restart", "policy", "no", "auto_destroy",
        record->temporary, "rootfs", "persist", record->temporary ? "never" : "always",
        "stop_config", "signal", "SIGTERM", "timeout", "20s", "dns", "skip_registration", true,
        "metadata", "cubby_sandbox", record->id);
    if (!config) {
        error_set(err, EBADMSG, "the sandbox's record is damaged at 'box'");
        return NULL;
    }
    json_int_t root_disk_gb = json_integer_value(json_object_get(box, "root_disk_gb"));
    if (root_disk_gb)
        json_put(json_object_get(config, "rootfs"), "size_gb", json_integer(root_disk_gb));
    if (json_is_true(json_object_get(box, "send_guest")) && add_guest(config, err) < 0)
        return NULL;
    return json_pack("{ss* ss* sO sb sb}", "name", json_member_text(box, "name"), "region",
                     json_member_text(box, "region"), "config", config, "skip_secrets", true,
                     "skip_service_registration", true);
}
