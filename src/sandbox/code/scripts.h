/* The files in scripts/, which run inside sandboxes. They travel with each job, as arguments and
 * variables, so that an image needs nothing of cubby's and a sandbox cannot alter them. */
#pragma once

extern const char script_follow_sh[], script_install_sh[], script_mavenfetch_java[],
    script_run_sh[], script_runner_r[];
extern const char script_runner_js[], script_live_js[], script_modules_js[], script_names_js[],
    script_transform_js[], script_typescript_js[], script_notebook_js[];
extern const char script_runner_py[], script_display_py[], script_installs_py[], script_live_py[],
    script_magics_py[], script_plots_py[], script_pools_py[], script_report_py[],
    script_notebook_py[];
