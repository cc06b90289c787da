/* The files in scripts/, which run inside sandboxes. They travel with each job, as arguments and
 * variables, so that an image needs nothing of cubby's and a sandbox cannot alter them. */
#pragma once

extern const char script_follow_sh[], script_install_sh[], script_mavenfetch_java[],
    script_plots_py[], script_run_sh[], script_runner_js[], script_runner_py[], script_runner_r[];
