/* What the guest, the keeper and front ends say of watched limits, and of the disk that holds a
 * sandbox. Numbers from 200 to 219 belong here. */
#pragma once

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
