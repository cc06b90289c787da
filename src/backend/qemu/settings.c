#include "store/settings.h"

/* clang-format off */
const struct setting settings_qemu[] = {
    { "qemu-kernel", SETTING_PATH, SETTING_FIXED(qemu.kernel), .placeholder = "FILE",
      .default_note = "this host's", .help = "The Linux kernel that virtual machines boot." },
    { "qemu-modules", SETTING_PATH, SETTING_FIXED(qemu.modules), .placeholder = "DIR",
      .default_note = "lib/modules/VERSION near the kernel", .help = "That kernel's modules." },
    { "qemu-accel", SETTING_CHOICE, SETTING_FIXED(qemu.accel), .placeholder = "KIND",
      .initial = "auto", .choices = (const char *const[]){ "auto", "kvm", "tcg", NULL },
      .help = "kvm is the processor's virtualisation and tcg is software emulation. auto takes "
              "kvm where it can be used." },
    { "qemu-resume", SETTING_SWITCH, SETTING_FIXED(qemu.resume), .initial = "true",
      .help = "Under emulation, start machines from a saved copy of the booted kernel." },
    { "qemu-program", SETTING_PATH, SETTING_FIXED(qemu.program), .placeholder = "FILE",
      .default_note = "qemu-system-x86_64 on the PATH", .help = "QEMU itself." },
    { 0 },
};
/* clang-format on */
