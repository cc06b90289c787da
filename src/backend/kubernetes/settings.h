/* The settings of the kubernetes backend. */
#pragma once

#include "base/strings.h"

struct kubernetes_settings {
    char *kubectl, *context, *namespace;
    char *runtime_class, *storage_class, *pod_template;
};
