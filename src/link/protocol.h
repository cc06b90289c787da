/* The vocabulary of messages.
 *
 * A keeper outlives the program that started it, so numbers here never change their meaning,
 * unknown fields are ignored, and an unknown request is an error that asks for a restart.
 *
 * A front end connects to the keeper's socket once for each request. It may send the guest's
 * request right behind a KEEPER_DIAL; the keeper passes that on only once it has sent its
 * MESSAGE_OK.
 *
 * To the keeper | Fields | Answer
 * KEEPER_DIAL | JOB and TIMEOUT_MS, if it will start a job | MESSAGE_OK; the connection is then a
 *     channel to the guest
 * KEEPER_FINDINGS | SIZE about to be written | DISK_BYTES, DISK_TOTAL, DISK_AVAILABLE; AGE_MS
 *     since the disk last grew past its limit or into the RESERVE; whether a port is PUBLISHED;
 *     refused connections
 * KEEPER_STOP_IF_UNUSED | - | MESSAGE_OK, and it goes idle at once; or EBUSY
 *
 * A channel's first message says what it is for. Closing the channel cancels the request.
 *
 * To the guest | Fields | Then
 * GUEST_CONTROL | MAX_PROCESSES, MAX_FILE_BYTES, LAYERED, IDLE_MS, DISK_WATCHED, REPORTS_SPACE,
 *     USER, ONE_ID, NO_SUDO, CPUS | Up: CONTROL_JOBS (COUNT running, the JOB that ended, how many
 *     KEEPERS, what is LIVE, which GUEST this is), also sent while background processes work;
 *     CONTROL_KILLED (the LIMIT that ended one); CONTROL_SPACE (DISK_TOTAL, DISK_AVAILABLE,
 *     DISK_UNUSED, DISK_WRITTEN). Down: CONTROL_OVERDUE (JOB), CONTROL_BREACH (LIMIT, PID and
 *     WHOLE_JOB, or a new MAX_FILE_BYTES).
 * GUEST_JOB_START | JOB, ARGs or SCRIPT_SIZE, INPUT_SIZE, ENV, DIRECTORY, TIMEOUT_MS, a view | The
 *     script and the input as raw bytes. A JOB_OUTCOME. A known JOB is not run again.
 * the same with ATTACH | ROWS and COLUMNS for a terminal | Down: JOB_INPUT (at most 256 KiB not
 *     yet taken), JOB_SIGNAL, JOB_RESIZE. Up: JOB_INPUT_TAKEN, JOB_OUTPUT, a JOB_OUTCOME.
 * GUEST_JOB_START_AS | The same, and USER, KEEP_INPUT, or ROWS and COLUMNS | The same. An older
 *     guest refuses it, where it would pass over those fields.
 * GUEST_JOB_INPUT | JOB, DATA, KEYS, CLOSE, a view | A JOB_OUTCOME, from where the last view with
 *     LOOK ended
 * GUEST_HOLD, GUEST_PAUSE, GUEST_RESUME | - | MESSAGE_OK, for the first two with the COUNT of
 *     processes that stand still. A hold lasts as long as its channel.
 * GUEST_JOB_CHECK, GUEST_JOB_STOP | JOB, a view; CLOSE to kill it at once | A JOB_OUTCOME
 * GUEST_FILE_WRITE | COUNT | Down: a FILE_ENTRY (PATH, SIZE, EXECUTABLE) and raw bytes for each.
 *     MESSAGE_OK.
 * GUEST_FILE_READ | PATH, OFFSET, MAX_BYTES | DATA, SIZE, TRUNCATED
 * GUEST_FILE_EDIT | PATH, OLD_SIZE, SIZE, REPLACE_ALL | Both texts as raw bytes. COUNT.
 * GUEST_FILE_LIST | PATH, DEPTH, SHALLOW | A FILE_ENTRY (PATH, MODE, SIZE) for each, then
 *     TRUNCATED, and SHALLOW if it passed over a folder
 * GUEST_FILE_DELETE | PATHs, RECURSIVE | PATHs and MISSING
 * GUEST_COPY_IN, GUEST_COPY_OUT | PATH, NAME, MAX_BYTES | A transfer; after one inwards, COUNT,
 *     SIZE, SKIPPED
 * GUEST_FILE_STREAM | PATH | FILE_DATA pieces. GUEST_FILE_WRITE takes them too, with no SIZE.
 * GUEST_FILE_DESCRIBE | PATH, DEPTH | A FILE_ENTRY for each, with its owner, time and attributes
 * GUEST_FILE_MOVE, GUEST_FILE_MAKE_FOLDER | PATH, and TARGET for a move | The new FILE_ENTRY
 * GUEST_FILE_WATCH | PATH, RECURSIVE | A FILE_ENTRY with NAME and CHANGE for each change
 * GUEST_PROJECT | - | Listings, reads and conditional writes in the workspace, as link/project.h
 *     gives them
 *
 * A view is WAIT_MS, MAX_BYTES and optionally a STREAM_OFFSET for each stream, LOOK, COLLAPSE,
 * and UNTIL or PORT, to which the outcome answers with AWAITED. A JOB_OUTCOME has TERMINAL,
 * STATUS, EXIT_CODE, LIMIT, AGE_MS, DURATION_MS, LEFTOVERS, USED_NETWORK, NOTE, and for each
 * stream its OFFSET, TOTAL, HEAD and TAIL.
 *
 * A GUEST_JOB_START for code adds REQUIRES, a program that must be on the PATH, and CODE_MODE: 1
 * gives the input to stdin, 2 to a fresh interpreter over its descriptor 3, and 3 to the live
 * one of its INTERPRETER_NAME (src/guest/interpreter.h has that format). Its JOB_OUTCOME adds
 * VALUE, a PLOT or ARTIFACT for each path, and INTERPRETER.
 *
 * Two variables in ENV take rights away from a job, for the profiles; src/link/restrict.h has
 * them.
 *
 * A transfer is a MESSAGE_OK with the total SIZE, then one FILE_ENTRY (NAME, MODE, and SIZE or
 * TARGET). A file's raw bytes follow its entry. A folder's entries follow it, up to a
 * FILE_LEAVE. A NAME is one component, never a path. */
#pragma once

#include "base/memory.h"

enum message_type {
    /* Replies, from anybody. */
    MESSAGE_OK = 1,
    MESSAGE_ERROR = 2,

    /* A front end's first message to the keeper. */
    KEEPER_DIAL = 10,           /* The rest of the connection is a channel to the guest. */
    KEEPER_FINDINGS = 11,       /* What the keeper saw during a job; how full the disk is. */
    KEEPER_STOP_IF_UNUSED = 15, /* Go idle now, or fail with EBUSY. */

    /* The first message on a channel to the guest. */
    GUEST_CONTROL = 20,
    GUEST_JOB_START = 21,
    GUEST_JOB_CHECK = 22,
    GUEST_JOB_STOP = 23,
    GUEST_JOB_START_AS = 24, /* With a user, a terminal or open input, which 21 may pass over. */
    GUEST_JOB_INPUT = 25,
    GUEST_HOLD = 26,  /* Every process stands still until the channel closes. */
    GUEST_PAUSE = 27, /* The same, until the sandbox is next used, or: */
    GUEST_RESUME = 28,
    GUEST_FILE_WRITE = 30,
    GUEST_FILE_READ = 31,
    GUEST_FILE_EDIT = 32,
    GUEST_FILE_LIST = 33,
    GUEST_FILE_DELETE = 34,
    GUEST_COPY_IN = 35,
    GUEST_COPY_OUT = 36,
    GUEST_PROJECT = 37, /* link/project.h */

    /* On a job's channel. */
    JOB_OUTCOME = 40,
    JOB_OUTPUT = 41,
    JOB_INPUT = 42, /* Empty at the end of input. */
    JOB_INPUT_TAKEN = 43,
    JOB_SIGNAL = 44,
    JOB_RESIZE = 45,
    JOB_STARTED = 46, /* First, if the request had FIELD_PID. */

    /* On a file's or a copy's channel. */
    FILE_ENTRY = 50,
    FILE_LEAVE = 51, /* The end of a folder's entries. */
    FILE_DATA =
        52, /* A piece of a file whose size is not known. Empty at the end of one written. */

    /* On the control channel, and between the keeper's two processes. */
    CONTROL_JOBS = 60,    /* Up: a job started or ended, or what one left is working. */
    CONTROL_OVERDUE = 61, /* Down: this job is past its deadline. */
    CONTROL_BREACH = 62,  /* Down: the sandbox is over a watched limit. */
    CONTROL_READY = 63,   /* From here on, only between the keeper's processes. */
    CONTROL_ACTIVE = 64,
    CONTROL_IDLE = 65,
    CONTROL_MEASURE = 66,
    CONTROL_MEASURED = 67,
    CONTROL_DROPPED = 68, /* The stream to the guest has ended. CONTROL_READY brings another. */
    CONTROL_RESTORED = 69,
    CONTROL_DISMISSED = 70,
    CONTROL_LIVE = 75,   /* FIELD_LIVE has changed. */
    CONTROL_KILLED = 76, /* Also up: a limit ended processes that no running job owns. */

    /* More first messages to the guest. */
    GUEST_FILE_STREAM = 90,
    GUEST_FILE_DESCRIBE = 91,
    GUEST_FILE_MOVE = 92,
    GUEST_FILE_MAKE_FOLDER = 93,
    GUEST_FILE_WATCH = 94,

    MESSAGE_NET_FIRST = 100, /* These are the network's. */
    MESSAGE_NET_LAST = 139,
};

enum field_tag {
    FIELD_CODE = 1,
    FIELD_TEXT = 2,
    FIELD_DATA = 3,
    FIELD_SIZE = 4,
    FIELD_COUNT = 5,
    FIELD_OFFSET = 6,
    FIELD_MAX_BYTES = 7,
    FIELD_TRUNCATED = 8,
    FIELD_SERIAL = 9,

    FIELD_JOB = 10,
    FIELD_ARG = 11,
    FIELD_ENV = 12,
    FIELD_DIRECTORY = 13,
    FIELD_SCRIPT_SIZE = 14,
    FIELD_INPUT_SIZE = 15,
    FIELD_TIMEOUT_MS = 16,
    FIELD_WAIT_MS = 17,
    FIELD_ATTACH = 18,
    FIELD_ROWS = 19, /* In a start request, asks for a terminal. */
    FIELD_COLUMNS = 20,
    FIELD_SIGNAL = 21,
    FIELD_STREAM = 22,
    FIELD_STATUS = 23,
    FIELD_EXIT_CODE = 24,
    FIELD_DURATION_MS = 25,
    FIELD_AGE_MS = 26,
    FIELD_LIMIT = 27,
    FIELD_LEFTOVERS = 28,
    FIELD_NOTE = 29,

    /* Each of these is for stdout, and the next number is the same for stderr. */
    FIELD_STREAM_OFFSET = 30,
    FIELD_STREAM_TOTAL = 32,
    FIELD_STREAM_HEAD = 34,
    FIELD_STREAM_TAIL = 36,

    FIELD_PATH = 40,
    FIELD_NAME = 41,
    FIELD_MODE = 42,
    FIELD_TARGET = 43,
    FIELD_EXECUTABLE = 44,
    FIELD_RECURSIVE = 45,
    FIELD_DEPTH = 46,
    FIELD_OLD_SIZE = 47,
    FIELD_REPLACE_ALL = 48,
    FIELD_MISSING = 49,
    FIELD_SKIPPED = 50,
    FIELD_HELD_OPEN = 51, /* A process still writes to the file that an edit replaced. */

    FIELD_KEEP_INPUT = 52, /* A job's input stays open for GUEST_JOB_INPUT. */
    FIELD_KEYS = 53,       /* What a terminal sends for them. */
    FIELD_CLOSE = 54,
    FIELD_UNTIL = 55,
    FIELD_AWAITED = 56,  /* Whether FIELD_UNTIL's text appeared, or FIELD_PORT listens. */
    FIELD_TERMINAL = 57, /* The output is a terminal's. */
    FIELD_LOOK = 58,     /* The next GUEST_JOB_INPUT answers with what comes after this reply. */

    FIELD_MAX_PROCESSES = 60,
    FIELD_MAX_FILE_BYTES = 61,
    FIELD_PID = 62,
    FIELD_DISK_BYTES = 63,
    FIELD_LAYERED = 64,
    FIELD_USED_NETWORK = 65,
    FIELD_KEEPERS = 66, /* How many the guest has. */
    FIELD_ALONE = 67,   /* The guest is to dismiss the others. */
    FIELD_USER =
        68, /* As account_parse() reads it. Absent for root, or in a start for the usual. */
    FIELD_ONE_ID = 69, /* A native box has no user id but its root's. */
    FIELD_CPUS = 70,   /* How many programs are to see. */
    FIELD_NO_SUDO = 71,
    FIELD_PUBLISHED = 72, /* Some port is. */
    FIELD_LIVE = 75,      /* enum live, as a set. */
    FIELD_GUEST = 76,     /* Tells a box's guest from its earlier ones. */
    FIELD_IDLE_MS = 77,
    FIELD_LIVE_FOLDERS = 78, /* Some of the project's folders are mounts (guest/live_folders.h). */
    FIELD_EXPECTED = 79,

    /* A start request for code, and what its outcome adds. */
    FIELD_REQUIRES = 80,  /* A program that must be on the PATH, or the start is ENOPKG. */
    FIELD_CODE_MODE = 81, /* enum code_mode */
    FIELD_VALUE = 82,
    FIELD_PLOT = 83,        /* Repeated: a PNG to show. */
    FIELD_ARTIFACT = 84,    /* Repeated: any other file that the code made. */
    FIELD_INTERPRETER = 85, /* enum interpreter_news, as a set. */
    FIELD_ACKNOWLEDGE = 86, /* Asks for a MESSAGE_OK once the call is in its interpreter's queue. */
    FIELD_FIND_OUTPUTS = 87, /* Asks for all the files that a job wrote, as artifacts. */
    FIELD_INTERPRETER_NAME = 88,
    FIELD_COLLAPSE = 89, /* Of output with carriage returns, asks for as much as a reply holds. */
    FIELD_SHALLOW = 90,  /* A listing does not enter dependencies. In its reply: there were some. */

    /* More of a FILE_ENTRY. */
    FIELD_OWNER = 91,
    FIELD_GROUP = 92,
    FIELD_MODIFIED_MS = 93,
    FIELD_ATTRIBUTE = 94, /* Repeated: an extended one, as user.NAME=VALUE. */
    FIELD_CHANGE = 95,    /* enum file_change */

    FIELD_RAW = 96, /* An emulator is at the job's terminal: bytes pass as they are, and at once. */

    /* 100 to 139 are the network's. */
};

enum file_change { FILE_CREATED, FILE_WRITTEN, FILE_REMOVED, FILE_RENAMED, FILE_MODE_CHANGED };

/* How a job's input reaches its program. All but the first are watched for artifacts. */
enum code_mode {
    CODE_NONE = 0,
    CODE_ON_STDIN = 1,
    CODE_ONCE = 2, /* Over a socket (guest/interpreter.h), to an interpreter that then exits. */
    CODE_LIVE = 3, /* The same, to one that later jobs with the same name share. */
};

enum interpreter_news {
    INTERPRETER_WAS_GONE = 1, /* It had ended between calls, so this call got a new one. */
    INTERPRETER_GONE = 2,
    INTERPRETER_INTERRUPTED = 4,
    INTERPRETER_QUEUED = 8, /* The call has not begun. */
};

/* What would be lost if the box stopped now. */
enum live {
    LIVE_JOBS = 1,
    LIVE_PROCESSES = 2, /* Those that ended jobs left behind. */
    LIVE_VARIABLES = 4,
    LIVE_FILES = 8, /* The keeper adds these two, by what the backend keeps. */
    LIVE_SYSTEM_FILES = 16,
};

/* The longest that a guest lets background work go unreported. */
#define ACTIVITY_PERIOD_MAX_MS 15000

enum job_status { JOB_RUNNING = 0, JOB_EXITED = 1, JOB_STOPPED = 2 };

enum limit {
    LIMIT_NONE = 0,
    LIMIT_TIME = 1,
    LIMIT_MEMORY = 2,
    LIMIT_PROCESSES = 3,
    LIMIT_DISK = 4,
};

enum { STREAM_OUT = 0, STREAM_ERR = 1, STREAM_COUNT = 2 };

#define WORKSPACE "/workspace"
#define JOB_ID_MAX 63
#define JOBS_RUNNING_MAX 128
#define JOB_REPLY_MAX MIB            /* Of one stream, in one outcome. */
#define JOB_INPUT_WINDOW (256 * KIB) /* Sent to an attached job and not yet taken. */
#define JOB_TYPED_MAX MIB            /* Given to any other and not yet taken. */
#define JOB_UNTIL_MAX 1000
#define JOB_TERM_GRACE_MS 2000 /* Between SIGTERM and SIGKILL. */
#define EXIT_TIMED_OUT 124
#define CODE_MAX MIB
#define CODE_VALUE_MAX (64 * KIB)
#define CODE_ARTIFACTS_MAX 100
#define FILE_EDIT_MAX (64 * MIB)
#define FILE_LIST_MAX 1000

/* The network's messages and fields.
 *
 * Message | From | Fields | Then
 * NET_LOOKUP | guest | HOST; the job that is its CAUSE, if several could be | OK or ERROR
 * NET_CONNECT | guest | HOST and PORT, or BY_PROXY; JOB if it holds a grant; CAUSE | the
 *     connection's bytes
 * NET_CONFIGURE | keeper | SERIAL, TUNNEL, NAT, each PORT, each job with a GRANT, and the
 *     AUTHORITY to trust | OK or ERROR
 * NET_INBOUND | keeper | PORT | the connection's bytes
 * NET_IS_LISTENING | front end | PORT | OK with AWAITED
 * NET_CHECK_JOB | keeper, on the control channel | JOB | CONTROL_JOBS, unless it runs
 * KEEPER_NETWORK | front end | a policy: NETWORK, each ALLOW_HOST, ALLOW_PRIVATE and WEB_PORT | OK
 *     or ERROR
 * KEEPER_UNPUBLISH | front end | PORT | OK
 * KEEPER_PUBLISH | front end | PORT, AS_IS | OK with the HOST and PORT of its URL
 *
 * GUEST_CONTROL carries the first configuration. A KEEPER_DIAL with GRANT carries a policy for
 * its JOB. A KEEPER_FINDINGS with a job's AGE_MS, and its JOB if known, is answered with a
 * REFUSAL for each: a nested message of HOST, PORT, VERDICT and TEXT. ALONE in a change of
 * policy ends every other keeper's session. */

enum net_message_type {
    /* The first message on a channel that the guest opens. */
    NET_LOOKUP = 100,  /* May this name be reached? */
    NET_CONNECT = 101, /* The rest of the channel is a workload's connection. */

    /* The first message on a channel to the guest. */
    NET_CONFIGURE = 105,
    NET_INBOUND = 106, /* The rest of the channel is a connection to a published port. */
    NET_IS_LISTENING = 107,

    /* Down the control channel: say so if this job is not running. */
    NET_CHECK_JOB = 110,

    /* A front end's first message to the keeper. */
    KEEPER_NETWORK = 115,
    KEEPER_PUBLISH = 117, /* 116 opened the port to every user, on 127.0.0.1. */
    KEEPER_UNPUBLISH = 118,

    /* Between the keeper's two processes. */
    NET_AUDIT = 120,
    NET_SWITCH_NAT = 121, /* Make the box agree with the record. Answered with OK or ERROR. */

    /* From the worker to cubby-intercept. */
    NET_AUTHORITY = 122,
    /* Inside a FIELD_REFUSAL, and from cubby-intercept. */
    NET_REFUSAL = 125,
};

enum net_field_tag {
    FIELD_HOST = 100,
    FIELD_PORT = 101,
    FIELD_BY_PROXY = 102, /* The client names its hosts itself, in proxy requests. */
    FIELD_NETWORK = 103,
    FIELD_ALLOW_HOST = 104,
    FIELD_ALLOW_PRIVATE = 105,
    FIELD_WEB_PORT = 106,
    FIELD_GRANT = 107,
    FIELD_VERDICT = 108,
    FIELD_REFUSAL = 109,
    FIELD_TUNNEL = 110,
    FIELD_NAT = 111,
    FIELD_CAUSE = 112, /* The job that asked, where several could have. It grants nothing. */
    FIELD_AS_IS = 113, /* A port is published under its own number, on 127.0.0.1. */
    FIELD_REQUEST_RULE = 114,
    FIELD_SECRET = 115,
    FIELD_PLACEHOLDER = 116,
    FIELD_DOWNLOAD_HOST = 117,
    FIELD_AUTHORITY =
        118, /* The DER that programs are to trust. Empty if there may be one later. */
};

#define NET_STUB_ADDRESS "127.0.0.53"
#define NET_PROXY_PORT 3128
#define NET_NAT_RESOLVER "10.0.2.3"

#define NET_CONNECTIONS_MAX 256 /* Outbound, at once. */
#define NET_INBOUND_MAX 128     /* To published ports, at once. */
#define NET_PUBLISHED_MAX 32
#define NET_PORTS_MAX 64 /* Of --web-ports, and of --allow-private. */
#define NET_HOSTS_MAX 1000

/* Looking at a sandbox without using it. Types and fields from 180 to 199 belong here.
 *
 * The dashboard uses these. Each ROW field in a reply holds a WATCH_ROW message.
 *
 * Request | Reply
 * Any to the keeper, with WATCHING | As usual, but the connection does not count as activity
 * KEEPER_HOSTS | TRUNCATED; ROWs of HOST, PORT, VERDICT, TEXT, COUNT, AGE_MS
 * GUEST_STATUS, with ROW = 1 for jobs | AGE_MS (the guest's clock), CPU_MS, MEMORY_BYTES,
 *     PROCESSES, COUNT (running jobs); ROWs of JOB, TEXT, STATUS, EXIT_CODE, LIMIT, AGE_MS,
 *     DURATION_MS */

enum watch_message_type {
    KEEPER_HOSTS = 180, /* A front end's first message to the keeper. */
    GUEST_STATUS = 181, /* The first message on a channel to the guest. */
    WATCH_ROW = 182,    /* Inside a FIELD_ROW: one host or one job. */
};

enum watch_field_tag {
    /* In any first message to the keeper: this connection does not put off the idle timeout. */
    FIELD_WATCHING = 180,
    FIELD_ROW = 181,
    FIELD_MEMORY_BYTES = 182,
    FIELD_CPU_MS = 183,
    FIELD_PROCESSES = 184,
    FIELD_OPEN_PORT = 185, /* Repeated: one that is published, as PORT=HOST:PORT. */
};

#define WATCH_JOBS_MAX 200    /* Every running one, and the latest of the rest. */
#define WATCH_HOSTS_MAX 100   /* Of those reached, and again of those refused. */
#define WATCH_COMMAND_MAX 240 /* Bytes of a job's command in a list. */
#define WATCH_WHOLE_COMMAND_MAX (128 * KIB)

/* What the guest, the keeper and front ends say of watched limits, and of the disk that holds a
 * sandbox. Numbers from 200 to 219 belong here. */

enum disk_message_type {
    CONTROL_SPACE = 200, /* Up: the free space has changed. */
};

enum disk_field_tag {
    FIELD_DISK_TOTAL = 200, /* These three are a struct disk_space. */
    FIELD_DISK_AVAILABLE = 201,
    FIELD_DISK_UNUSED = 202,
    FIELD_RESERVE = 203,       /* The breach was of the host's reserve. */
    FIELD_DISK_WATCHED = 204,  /* As in the guest's configuration. */
    FIELD_REPORTS_SPACE = 205, /* Likewise. */
    FIELD_WHOLE_JOB = 206,     /* Killing the largest process would not end the breach. */
    FIELD_DISK_WRITTEN = 207,  /* By all of the box's processes, ever. */
};

/* The desktop's messages and fields, 140 to 159.
 *
 * To the guest | Fields | Then
 * DESKTOP_CONNECT | SCREEN, each SCREEN_ENV | OK with an optional NOTE; the rest of the channel is
 *     RFB
 * DESKTOP_MAP_KEYS | KEYSYMS: up to 58, four bytes each | OK, once the focused program has caught
 *     up and the keys are mapped
 * DESKTOP_AWAIT_CALM | - | OK, once no program is running, or after 2 seconds
 *
 * In a sandbox with a screen, GUEST_JOB_START also has SCREEN and SCREEN_ENV. */

/* Each is the first message on a channel to the guest. */
enum desktop_message_type {
    DESKTOP_CONNECT = 140,    /* After the OK, the rest of the channel is RFB. */
    DESKTOP_MAP_KEYS = 141,   /* Put these keysyms on the keyboard, in place of the last ones. */
    DESKTOP_AWAIT_CALM = 142, /* Answered once no program is running, or after two seconds. */

    MESSAGE_DESKTOP_FIRST = 140,
    MESSAGE_DESKTOP_LAST = 159,
};

enum desktop_field_tag {
    FIELD_SCREEN = 140,     /* WIDTHxHEIGHT. In a job's start too. */
    FIELD_SCREEN_ENV = 141, /* Repeated, with it: the display's environment. */
    FIELD_KEYSYMS = 142,    /* Four bytes each. */
};

#define DESKTOP_DISPLAY ":0"
#define DESKTOP_SIDE_MIN 200
#define DESKTOP_SIDE_MAX 4096
#define DESKTOP_SPARE_KEYS 58 /* Keysyms in one DESKTOP_MAP_KEYS. */
#define DESKTOP_START_MS 45000
