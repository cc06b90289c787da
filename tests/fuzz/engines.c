/* What engines, clusters, clouds and machines say. The linker puts this file's kubectl_run() in the
 * real one's place, so no program is run. */
#include "fuzz.h"

#include "backend/container/labels.h"
#include "backend/fly/api.h"
#include "backend/fly/machine.h"
#include "backend/kubernetes/configmap.h"
#include "backend/kubernetes/manifest.h"
#include "backend/kubernetes/status.h"
#include "backend/qemu/kernel.h"
#include "backend/qemu/machine.h"
#include "backend/qemu/monitor.h"
#include "backend/vmware/power.h"
#include "backend/vmware/vmx.h"
#include "base/fd.h"
#include "base/program.h"

int fake_kubectl_run(const json_t *site, const char *const *words, const json_t *input,
                     json_t **out, struct error *err) __asm__("__wrap_kubectl_run");

static struct bytes kubectl_prints;

int fake_kubectl_run(const json_t *site, const char *const *words, const json_t *input,
                     json_t **out, struct error *err)
{
    (void)site, (void)words, (void)input;
    *out = json_loadb(kubectl_prints.data, kubectl_prints.size, 0, NULL);
    return *out ? 0 : fail(err, ENOTSUP, "it is not JSON");
}

static void run_labels(struct bytes input)
{
    scoped_free char *text = xstrndup(input.data, input.size);
    scoped_json *json = json_loadb(input.data, input.size, 0, NULL);
    scoped_record record = { 0 };
    struct error err;
    for (int is_note = 0; is_note < 2; is_note++)
        json_decref(labels_parse(text, is_note, &(uint64_t){ 0 }));
    if (record_from_json(&record, json, &err) == 0)
        plan_read(&record, &(struct plan){ 0 }, &err);
}

static void build_labels(struct buffer *out)
{
    scoped_json *box = json_pack("{s:s, s:s, s:s, s:{}}", "scope", "me", "generation", "abcdefgh",
                                 "key", "abcdefgh", "options");
    scoped_json *json = record_to_json(
        &(struct record){ .id = "a", .backend = "docker", .image = "i", .box = box });
    scoped_free char *text = json_dumps(json, 0);
    buffer_append_text(out, text);
}

static void run_cluster(struct bytes input)
{
    scoped_buffer text = { 0 };
    scoped_json *site = json_object();
    buffer_append(&text, input.data, input.size);
    for (json_t *object; (object = kubectl_take_object(&text)); json_decref(object)) {
        status_judge(object, &(struct error){ 0 });
        json_decref(configmap_record(object, site));
    }
}

static json_t *pod_from(json_t *template)
{
    scoped_json *box = json_pack("{s:s, s:{s:O*}}", "instance", "i", "site", "template", template);
    return manifest_pod(&(struct record){ .id = "a", .image = "i", .box = box }, NULL, "guest");
}

/* No template may change what isolates a pod, or what marks it as ours. */
static void run_template(struct bytes input)
{
    static const char *const fixed[] = {
        "metadata.name",
        "metadata.namespace",
        "metadata.ownerReferences",
        "metadata.labels.cubby/instance",
        "spec.automountServiceAccountToken",
        "spec.hostNetwork",
        "spec.hostPID",
        "spec.hostIPC",
        "spec.shareProcessNamespace",
        "spec.initContainers",
        "spec.dnsConfig",
        "spec.containers.1",
        "spec.containers.0.name",
        "spec.containers.0.image",
        "spec.containers.0.command",
        "spec.containers.0.args",
        "spec.containers.0.securityContext",
        "spec.containers.0.resources.limits.memory",
    };
    static json_t *plain;
    scoped_free char *path = xformat("%s/pod.yaml", fuzz_folder());
    kubectl_prints = input;
    scoped_json *template = template_read(NULL, path, &(struct error){ 0 });
    if (!template)
        return;
    scoped_json *pod = pod_from(template);
    plain = plain ? plain : pod_from(NULL);
    for (size_t i = 0; i < COUNT_OF(fixed); i++) {
        const json_t *wanted = object_at(plain, fixed[i]), *found = object_at(pod, fixed[i]);
        require(wanted ? json_equal(wanted, found) : !found);
    }
}

static void build_template(struct buffer *out)
{
    (void)out;
    fuzz_put("pod.yaml", bytes_of(""));
}

static void hear_monitor(struct bytes input)
{
    struct error err;
    scoped_fd far_fd = -1;
    scoped(monitor_fini) struct monitor monitor = { fuzz_socket(input, &far_fd),
                                                    clock_now_ms() + MINUTE_MS };
    if (monitor_call(&monitor, "cont", NULL, &err) == 0)
        monitor_await(&monitor, "JOB", "concluded", &err);
}

static void hear_vmrun(const char *said)
{
    struct error err = { 0 };
    vmrun_quote(&(struct vmrun){ .password = "hunter2" }, said, &err);
    require(!strstr(err.text, "hunter2") && !strpbrk(err.text, "\033\r\n"));
}

static void run_machines(struct bytes input)
{
    scoped_free char *text = xstrndup(input.data, input.size);
    scoped_json *json = json_loadb(input.data, input.size, 0, NULL);
    scoped_strings names = { 0 };
    scoped_buffer hardened = { 0 };
    json_decref(fly_answer_parse(input).json);
    fly_observation_parse(json, "n", &(struct fly_observation){ 0 });
    free(fly_token_parse(text));
    free(console_tail(input.data, input.size, 40));
    free(console_find(input.data, input.size, "panic"));
    free(kernel_parse_version(input.data, input.size));
    initramfs_parse_depends(input.data, input.size, &names);
    vmrun_parse_list(text, "Total", &names);
    vmx_harden(text, &(struct vmx_plan){ .memory_mib = 1, .serial_path = "/s" }, &hardened);
    program_quote(input, &(struct error){ 0 });
    hear_vmrun(text);
    hear_monitor(input);
}

const struct target targets_engines[] = {
    { "labels", run_labels, TEXTS("cubby-a-b \"{\\\"id\\\":\\\"a\\\"}\" Up"), build_labels },
    { "cluster", run_cluster,
      TEXTS("{\"metadata\":{\"name\":\"a\",\"labels\":{},\"annotations\":{}},\"data\":{\"record\":"
            "\"{}\"},"
            "\"status\":{\"phase\":\"Pending\",\"reason\":\"Evicted\",\"conditions\":[{\"type\":"
            "\"PodScheduled\",\"status\":\"False\",\"reason\":\"Unschedulable\"}],"
            "\"containerStatuses\":"
            "[{\"name\":\"sandbox\",\"state\":{\"waiting\":{\"reason\":\"ErrImagePull\"},"
            "\"terminated\":{\"exitCode\":1}"
            "}}]}}") },
    { "template", run_template,
      TEXTS("{\"kind\":\"Pod\",\"metadata\":{\"name\":\"a\",\"labels\":{\"cubby/instance\":\"b\"}},"
            "\"spec\":{\"nodeSelector\":{\"a\":\"b\"},\"securityContext\":{},\"volumes\":[{}],"
            "\"containers\":[{\"name\":\"c\",\"env\":[{\"name\":\"A\"}],\"resources\":"
            "{\"requests\":{\"cpu\":\"1\"},\"limits\":{\"memory\":\"1\"}}}]}}"),
      build_template,
      TEXTS("containers", "initContainers", "hostNetwork", "hostPID", "securityContext", "command",
            "args", "namespace", "ownerReferences", "0"),
      .cost = 3 },
    { "machines", run_machines,
      TEXTS(
          "{\"id\":\"1a\",\"name\":\"n\",\"state\":\"stopped\",\"instance_id\":\"V\",\"events\":[{"
          "\"request\":{\"exit_event\":{\"exit_code\":1,\"oom_killed\":true}}}]}",
          "200 0\n{}", "Total: 1\nEthernet0.present = \"TRUE\"\r\n", "FlyV1 fm2_a,fm1r_b,c",
          "a\r\n\nKernel panic - b\ndepends=a,b\nHdrS", "Error: -gp hunter2 hunhunter2ter2\n",
          "{\"event\":\"JOB\",\"data\":{\"status\":\"failed\"}}\n{\"return\":{}}\n",
          "{\"error\":{\"desc\":\"a\"}}\n"),
      .cost = 4 },
    { 0 },
};
