/* Turns a layer's tar archive into a folder that an overlay can use. */
#pragma once

#include "storage/image/layer.h"
#include "storage/image/tool/digest.h"

/* Fills `draft`, which will lie on `chain`, in a confined helper, and gives the digest of the
 * uncompressed archive. `label` is for the progress bar. */
int unpack_layer(const struct layer_draft *draft, const struct chain *chain, int archive_fd,
                 const char *label, struct digest *digest, struct error *err);

extern const struct helper_job helper_job_unpack;

/* What that helper does: writes the archive into the top of `stack`. It confines nothing itself. */
int unpack_archive(const struct stack *stack, int archive_fd, struct digest *digest,
                   struct error *err);
