/* Java's JKS files of trusted certificates, with the usual password. Pure. */
#pragma once

#include "base/strings.h"

/* A store with every certificate of a PEM bundle. It needs keystore_add() before it is used. */
void keystore_from_bundle(const char *pem, struct buffer *store);

/* Puts `authorities`, in base64, in the place of those that an earlier call added. False if it is
 * another kind of file. */
bool keystore_add(struct buffer *store, const struct strings *authorities);
