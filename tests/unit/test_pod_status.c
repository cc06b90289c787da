/* What a pod's status means. */
#include "unit.h"

#include "backend/kubernetes/status.h"

static void a_sidecar_is_not_taken_for_the_sandbox(void **state)
{
    (void)state;
    scoped_json *pod = json_pack("{s:{s:[{s:s, s:i, s:{s:{}}}, {s:s, s:i, s:{s:{s:s}}}]}}",
                                 "status", "containerStatuses", "name", "istio-proxy",
                                 "restartCount", 7, "state", "running", "name", "sandbox",
                                 "restartCount", 1, "state", "terminated", "reason", "OOMKilled");
    assert_int_equal(status_judge(pod, &(struct error){ 0 }), POD_PENDING);
    assert_int_equal(status_restarts(pod), 1);
    assert_true(status_out_of_memory(pod));
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(a_sidecar_is_not_taken_for_the_sandbox) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
