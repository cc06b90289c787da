#include "keeper/intercept/brief.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "link/protocol.h"

const char *secret_value(const char *name, struct error *err)
{
    const char *value = getenv(name), *at = value;
    while (at && (unsigned char)*at >= ' ' && *at != 0x7f)
        at++;
    if (!value || !*value)
        error_set(err, EINVAL, "%.200s is %s in cubby's environment; export it where cubby starts",
                  name, value ? "empty" : "not set");
    else if (*at)
        error_set(err, EINVAL,
                  "%.200s has a line break or another control character, which no header can "
                  "carry; remove it",
                  name);
    else if (strlen(value) < SECRET_MIN || strlen(value) > SECRET_MAX)
        error_set(err, EINVAL, "%.200s must have from %d bytes to 16 KiB to be a secret", name,
                  SECRET_MIN);
    else
        return value;
    return NULL;
}

int brief_write(const struct network_policy *policy, struct error *err)
{
    scoped_buffer message = { 0 };
    message_begin(&message, MESSAGE_OK);
    policy_add_to_message(policy, &message);
    for (size_t i = 0; i < policy->secrets.count; i++) {
        scoped_free char *name = secret_name(policy->secrets.items[i]);
        const char *value = secret_value(name, &(struct error){ 0 });
        scoped_free char *assignment = value ? xformat("%s=%s", name, value) : NULL;
        message_add_text(&message, FIELD_ENV, assignment);
    }
    scoped_fd fd = memfd_create("brief", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || fd_write_all(fd, message.data, message.length) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK) < 0)
        return fail(err, errno, "cannot hand the network's rules to the keeper: %m");
    return fd_move(&fd);
}

int brief_read(int fd, struct brief *brief, struct error *err)
{
    scoped_buffer bytes = { 0 };
    struct message message;
    struct stat file;
    ssize_t got = fstat(fd, &file) < 0 ? -1
                                       : pread(fd, buffer_reserve(&bytes, (size_t)file.st_size),
                                               (size_t)file.st_size, 0);
    if (got <= 0 || message_parse(bytes.data, (size_t)got, &message) <= 0)
        return fail(err, EPROTO, "cubby-intercept was given no rules");
    policy_from_message(&brief->policy, &message);
    message_list(&message, FIELD_ENV, &brief->values);
    return 0;
}
