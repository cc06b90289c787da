#pragma once

/* packaging/recipes/debian-sandbox.sh */
extern const char script_debian_sandbox_sh[];
