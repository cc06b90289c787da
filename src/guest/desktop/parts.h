/* What the files of this folder share. All but desktop.c run in children, and block. */
#pragma once

#include "guest/desktop/desktop.h"

#define X_FOLDER "/tmp/.X11-unix"
#define X_SOCKET X_FOLDER "/X0"
#define RFB_SOCKET X_FOLDER "/cubby-rfb"
#define X11_RELAY_NAME "cubby-x11-relay"

struct display_plan {
    char *size;
    struct strings env;
};

/* display.c. Sends one struct error on `news_fd`, and ends when the display does. If its code is 0
 * the display is up, the text is a note or empty, and `listener` takes no more connections. */
_Noreturn void display_manager_run(const struct display_plan *plan,
                                   const struct guest_config *config, int listener, int news_fd);
/* In order of preference, ending with NULL. */
extern const char *const display_servers[];
extern const char *const window_managers[];

/* desktop.c. For every program that waits on `listener`: joins it to the display, or tells it why
 * there is none. */
void x11_relay_admit_all(int listener);
void x11_relay_refuse_all(int listener, const char *reason);

/* calm.c. What `program`, and all else that keys pass through, is doing. */
enum { NO_PROGRAM = -1, ANY_PROGRAM = 0 };

struct activity {
    bool running, manager_running;
    uint64_t naps; /* Grows whenever one of them has run and gone back to sleep. */
};

struct x11;
struct activity calm_look(int proc_fd, pid_t program);
/* Waits, but not for ever, until they have dealt with their input. */
void calm_await(const struct x11 *x11, pid_t program);
void calm_await_all(void);

/* keymap.c. Waits until the keys sent so far have been read, then maps the new ones. */
int keymap_change(struct bytes keysyms, struct error *err);

/* The program that gets the keys. */
struct reader {
    uint32_t window;
    pid_t pid; /* ANY_PROGRAM if it does not say. */
    bool answers_pings;
};

struct reader keymap_find_reader(const struct x11 *x11);

/* x11.c: just enough of an X client. Its functions fail as system calls do. */

struct x11 {
    int fd;
    uint32_t root;
};

/* A reply or an event, as far as anybody here reads. */
union x11_packet {
    uint8_t bytes[128];
    uint32_t words[32];
};

enum x11_opcode {
    X_CHANGE_WINDOW_ATTRIBUTES = 2,
    X_GET_WINDOW_ATTRIBUTES = 3,
    X_QUERY_TREE = 15,
    X_INTERN_ATOM = 16,
    X_GET_PROPERTY = 20,
    X_SEND_EVENT = 25,
    X_GET_INPUT_FOCUS = 43,
    X_CHANGE_KEYBOARD_MAPPING = 100,
};

/* A close-on-exec stream socket that is connected to a file. Workloads control the paths, so one
 * that leads to a socket of the `guest`'s own is refused. */
int socket_dial(const char *path, int flags, pid_t guest);

/* In a child of the guest. */
int x11_open(struct x11 *x11);
/* Its last step: reads how the server answers the greeting. */
int x11_read_setup(struct x11 *x11);
void x11_fini(struct x11 *x11);
#define scoped_x11 scoped(x11_fini) struct x11

/* `size` is a multiple of four. */
int x11_send(const struct x11 *x11, uint8_t opcode, uint8_t detail, const void *body, size_t size);
int x11_receive(const struct x11 *x11, union x11_packet *packet);
/* Sends a request and waits for its reply, dropping events. An X error is EINVAL. */
int x11_ask(const struct x11 *x11, uint8_t opcode, const void *body, size_t size,
            union x11_packet *reply);
/* After it, the server has sent everybody all that it had for them. */
int x11_round_trip(const struct x11 *x11);
/* 0 on failure. */
uint32_t x11_atom(const struct x11 *x11, const char *name);
/* How many 32-bit values a property has. They begin at `reply->words[X11_VALUES]`. */
size_t x11_property(const struct x11 *x11, uint32_t window, const char *name,
                    union x11_packet *reply);
enum { X11_VALUES = 8 };
