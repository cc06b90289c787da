/* A machine's disk: qcow2 layers, kept as storage/layers keeps an overlay's, over a base.
 *
 *   sandboxes/ID/upper-XXXX/root    what the machine has written since its last snapshot
 *   frozen/NAME/files/root          the snapshots beneath that
 *   sandboxes/ID/base               the image as a raw ext4 file system: a link into the cache
 *
 * Only a jailed QEMU reads a layer. It is told each one's format and what lies beneath it, so
 * nothing that is written in a layer can make it open another file. */
#pragma once

#include <stdint.h>

#include "backend/backend.h"
#include "backend/qemu/jail.h"
#include "storage/layers/layers.h"

/* The name of the top layer among QEMU's block nodes. */
#define DISK_NODE "top"

/* Makes the base for the record's image and disk limit, and notes it in `record->box`. */
int disks_configure(const struct box_order *order, struct record *record, struct error *err);

/* Links the base into the sandbox's folder, if it is not there. */
int disks_hold_base(const struct store *store, int dir_fd, const struct record *record,
                    struct error *err);

/* How much of the base's free space the sandbox may not use. */
uint64_t disks_withheld_blocks(const struct box_spec *spec);

/* Gives QEMU the sandbox's disk, making the top layer if the sandbox has not run on it yet. */
int disks_attach(struct jail *jail, const struct box_spec *spec, struct error *err);
/* The same with a disk that is as large and holds nothing. */
void disks_attach_blank(struct jail *jail);

layer_merger disks_merge;

/* Writing an empty qcow2 image, which saves running qemu-img at every start. None is ever read. */

/* An image as an ext4 file system in a file. */

#define BASE_BLOCK_BYTES 4096

/* The real path of mke2fs, for the caller to free. */
char *base_disk_find_program(struct error *err);
