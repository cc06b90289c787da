/* libFuzzer's entry points. */
#include "fuzz.h"

#include <event2/event.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/file.h"

int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);

static const struct target *chosen;
static const char *corpus;

struct bytes fuzz_take(struct bytes *input, size_t size)
{
    struct bytes taken = { input->data, MIN(size, input->size) };
    *input = (struct bytes){ input->data + taken.size, input->size - taken.size };
    return taken;
}

uint32_t fuzz_take_number(struct bytes *input, size_t width)
{
    char digits[4] = { 0 };
    struct bytes taken = fuzz_take(input, width);
    memcpy(digits, taken.data, taken.size);
    return wire_get_u32(digits);
}

char *fuzz_copy(struct bytes input)
{
    return memcpy(xalloc(MAX(input.size, 1)), input.data, input.size);
}

int fuzz_socket(struct bytes input, int *far_fd)
{
    int fd;
    require(fd_socket_pair(SOCK_STREAM | SOCK_NONBLOCK, &fd, far_fd) == 0);
    require(write(*far_fd, input.data, input.size) >= 0 && shutdown(*far_fd, SHUT_WR) == 0);
    return fd;
}

struct loop *fuzz_loop(void)
{
    static struct loop *loop;
    return loop ? loop : (loop = loop_new());
}

void fuzz_settle(void)
{
    event_base_loop(loop_event_base(fuzz_loop()), EVLOOP_NONBLOCK);
}

int fuzz_file(struct bytes input)
{
    int fd = memfd_create("input", MFD_CLOEXEC);
    require(pwrite(fd, input.data, input.size, 0) == (ssize_t)input.size);
    return fd;
}

const char *fuzz_folder(void)
{
    const char *folder = getenv("FUZZ_SCRATCH");
    require(folder);
    return folder;
}

void fuzz_put(const char *path, struct bytes contents)
{
    scoped_free char *whole = xformat("%s/%s", fuzz_folder(), path), *parent = NULL, *name = NULL;
    path_split(whole, &parent, &name);
    scoped_fd dir_fd = folder_make(AT_FDCWD, parent, 0700);
    /* Some file systems flush a file that is truncated and written again. */
    unlinkat(dir_fd, name, 0);
    require(file_write(dir_fd, name, contents.data, contents.size, 0600) == 0);
}

void fuzz_seed(struct buffer *built)
{
    static unsigned count;
    scoped_free char *path = xformat("%s/seed-%u", corpus, count++);
    if (built->length)
        file_write(AT_FDCWD, path, built->data, built->length, 0600);
    buffer_fini(built);
}

void fuzz_seed_json(json_t *json)
{
    scoped_buffer built = { 0 };
    scoped_free char *text = json_dumps(json, JSON_COMPACT);
    buffer_append_text(&built, text);
    fuzz_seed(&built);
    json_decref(json);
}

static void write_seeds(void)
{
    scoped_buffer built = { 0 };
    for (size_t i = 0; chosen->texts && chosen->texts[i]; i++) {
        buffer_append_text(&built, chosen->texts[i]);
        fuzz_seed(&built);
    }
    if (chosen->build)
        chosen->build(&built);
    fuzz_seed(&built);
}

static void scale_runs(char **argv)
{
    static char scaled[32];
    for (; *argv && chosen->cost; argv++)
        if (text_starts(*argv, "-runs=")) {
            long runs = strtol(*argv + strlen("-runs="), NULL, 10);
            snprintf(scaled, sizeof scaled, "-runs=%ld", runs > 0 ? runs / chosen->cost : runs);
            *argv = scaled;
        }
}

/* With no FUZZ_TARGET, lists them. */
int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    static const struct target *const groups[] = {
        targets_link,   targets_guest,   targets_network,   targets_intercept, targets_e2b,
        targets_tunnel, targets_rpc,     targets_documents, targets_images,    targets_wrapped,
        targets_front,  targets_engines, targets_layers,    targets_login,     targets_workloads,
        targets_texts,  targets_streams, targets_processes, targets_stored
    };
    const char *name = getenv("FUZZ_TARGET");
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        for (const struct target *target = groups[i]; target->name; target++)
            if (!name)
                puts(target->name);
            else if (text_equal(target->name, name))
                chosen = target;
    if (!chosen)
        exit(name ? 2 : 0);
    corpus = (*argv)[*argc - 1];
    write_seeds();
    scale_runs(*argv);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    chosen->run((struct bytes){ (const char *)data, size });
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed)
{
    return fuzz_mutate(chosen, data, size, capacity, seed);
}
