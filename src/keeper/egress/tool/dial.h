/* Reaches a host that the policy has allowed: resolves it once, judges every address, and
 * connects to one that was judged, or asks the operator's proxy to. */
#pragma once

#include "keeper/egress/client.h"
#include "keeper/egress/tool/resolver.h"

struct dial *dial_start(struct resolver *resolver, const struct dial_plan *plan);
void dial_cancel(struct dial *dial);
