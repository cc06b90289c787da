#include "backend/kubernetes/manifest.h"

#include <stdio.h>

#include "backend/kubernetes/guest_map.h"
#include "backend/kubernetes/template.h"
#include "base/clock.h"
#include "guest/boxes/names.h"
#include "link/protocol.h"
#include "storage/image/platform.h"

/* Sandboxes are mostly idle, so a pod asks the scheduler for far less than its limits. */
#define REQUEST_MEMORY (128 * MIB)
#define REQUEST_CPU_MILLIS 10
#define DEADLINE_SLACK_S 60

/* The capabilities are those of base/capability.h. The two addresses let the guest see that the
 * network which it is about to take away is not the node's. */
static const char pod_text[] =
    "{'automountServiceAccountToken': false, 'enableServiceLinks': false,"
    " 'hostname': '" BOX_HOSTNAME "', 'restartPolicy': 'OnFailure',"
    " 'terminationGracePeriodSeconds': 2,"
    " 'dnsPolicy': 'None', 'dnsConfig': {'nameservers': ['" NET_STUB_ADDRESS "']},"
    " 'nodeSelector': {'kubernetes.io/os': 'linux',"
    "                  'kubernetes.io/arch': '" PLATFORM_ARCHITECTURE "'},"
    " 'volumes': [],"
    " 'containers': [{"
    "   'name': '" CONTAINER_NAME "', 'workingDir': '/',"
    "   'terminationMessagePolicy': 'FallbackToLogsOnError',"
    "   'env': ["
    "     {'name': 'CUBBY_POD_IP', 'valueFrom': {'fieldRef': {'fieldPath': 'status.podIP'}}},"
    "     {'name': 'CUBBY_NODE_IP', 'valueFrom': {'fieldRef': {'fieldPath': 'status.hostIP'}}}],"
    "   'volumeMounts': [{'name': 'cubby-guest', 'readOnly': true}],"
    "   'securityContext': {"
    "     'runAsUser': 0, 'runAsGroup': 0, 'allowPrivilegeEscalation': false,"
    "     'capabilities': {'drop': ['ALL'], 'add': ["
    "       'CHOWN', 'DAC_OVERRIDE', 'FOWNER', 'FSETID', 'KILL', 'SETGID', 'SETUID',"
    "       'NET_BIND_SERVICE', 'NET_ADMIN', 'SETPCAP', 'SYS_PTRACE']}}}]}";

/* Reads JSON that is written with single quotes. */
static json_t *literal(const char *text)
{
    scoped_free char *copy = xstrdup(text);
    for (char *at = copy; (at = strchr(at, '\''));)
        *at = '"';
    return json_loads(copy, 0, NULL);
}

__attribute__((format(printf, 1, 2))) static struct manifest_name name_of(const char *fmt, ...)
{
    struct manifest_name name;
    va_list args;
    va_start(args, fmt);
    vsnprintf(name.text, sizeof name.text, fmt, args);
    va_end(args);
    return name;
}

uint64_t manifest_generation(const struct record *record)
{
    return (uint64_t)json_integer_value(json_object_get(record->box, "generation"));
}

/* An id may start or end with a dash. A label may not, but unlike an id it may have capitals. */
struct manifest_name manifest_label(const char *id)
{
    struct manifest_name label = name_of("%s", id);
    char *ends[] = { label.text, label.text + MAX(strlen(label.text), 1) - 1 };
    for (size_t i = 0; i < COUNT_OF(ends); i++)
        if (*ends[i] == '-')
            *ends[i] = 'D';
    return label;
}

struct manifest_name manifest_anchor_name(const char *id)
{
    return name_of("cubby-%s-record", id);
}

struct manifest_name manifest_pod_name(const struct record *record)
{
    return name_of("cubby-%s-%ju", object_text(record->box, "instance"),
                   (uintmax_t)manifest_generation(record));
}

static struct manifest_name guest_folder(const struct record *record)
{
    return name_of("/.cubby-%s", object_text(record->box, "instance"));
}

struct manifest_name manifest_guest_path(const struct record *record)
{
    return name_of("%s/" GUEST_MAP_KEY, guest_folder(record).text);
}

struct manifest_name manifest_selector(const struct record *record, const char *more)
{
    return name_of("--selector=" SELECT_OURS "," LABEL_INSTANCE "=%s%s",
                   object_text(record->box, "instance"), more);
}

static json_t *object_new(const struct record *record, const char *kind, const char *name)
{
    return json_pack("{s:s, s:s, s:{s:s, s:{s:s, s:s, s:s, s:o}}}", "apiVersion", "v1", "kind",
                     kind, "metadata", "name", name, "labels", "app.kubernetes.io/managed-by",
                     "cubby", LABEL_SANDBOX, manifest_label(record->id).text, LABEL_INSTANCE,
                     object_text(record->box, "instance"), LABEL_GENERATION,
                     json_format("%ju", (uintmax_t)manifest_generation(record)));
}

static json_t *owned_new(const struct record *record, const char *kind, const json_t *anchor,
                         json_t *spec)
{
    json_t *object = object_new(record, kind, manifest_pod_name(record).text);
    json_put(object_at(object, "metadata"), "ownerReferences",
             json_pack("[{s:s, s:s, s:s, s:s}]", "apiVersion", "v1", "kind", "ConfigMap", "name",
                       object_text(anchor, "metadata.name"), "uid",
                       object_text(anchor, "metadata.uid")));
    json_put(object, "spec", spec);
    return object;
}

static json_t *quantity(uint64_t amount, const char *unit)
{
    return json_format("%ju%s", (uintmax_t)amount, unit);
}

json_t *manifest_anchor(const struct record *record)
{
    return object_new(record, "ConfigMap", manifest_anchor_name(record->id).text);
}

json_t *manifest_claim(const struct record *record, const json_t *anchor)
{
    return owned_new(record, "PersistentVolumeClaim", anchor,
                     json_pack("{s:[s], s:{s:{s:o}}, s:s*}", "accessModes", "ReadWriteOnce",
                               "resources", "requests", "storage",
                               quantity(record->limits.disk_bytes, ""), "storageClassName",
                               json_member_text(site_of(record), "storage_class")));
}

static json_t *resources(const struct limits *limits)
{
    uint64_t cpu_millis = MIN(limits->cpu_millis ? limits->cpu_millis : 1000, REQUEST_CPU_MILLIS);
    return json_pack("{s:{s:o, s:o, s:o*}, s:{s:o, s:s, s:o}}", "limits", "memory",
                     quantity(limits->memory_bytes, ""), "ephemeral-storage",
                     quantity(limits->disk_bytes, ""), "cpu",
                     limits->cpu_millis ? quantity(limits->cpu_millis, "m") : NULL, "requests",
                     "memory", quantity(MIN(limits->memory_bytes, REQUEST_MEMORY), ""),
                     "ephemeral-storage", "0", "cpu", quantity(cpu_millis, "m"));
}

static void mount_files(json_t *spec, const char *path, const char *part)
{
    json_array_append_new(
        object_at(spec, "containers.0.volumeMounts"),
        json_pack("{s:s, s:s, s:s*}", "name", "cubby-files", "mountPath", path, "subPath", part));
}

static void add_volumes(json_t *spec, const struct record *record, const char *guest_map)
{
    json_t *volumes = object_at(spec, "volumes");
    json_array_append_new(volumes, json_pack("{s:s, s:{s:s, s:i}}", "name", "cubby-guest",
                                             "configMap", "name", guest_map, "defaultMode", 0555));
    json_put(object_at(spec, "containers.0.volumeMounts.0"), "mountPath",
             json_string(guest_folder(record).text));
    if (record->temporary) {
        /* So that it outlives a container that ran out of memory. */
        json_array_append_new(volumes, json_pack("{s:s, s:{}}", "name", "cubby-files", "emptyDir"));
        mount_files(spec, WORKSPACE, NULL);
        return;
    }
    json_array_append_new(volumes, json_pack("{s:s, s:{s:s}}", "name", "cubby-files",
                                             "persistentVolumeClaim", "claimName",
                                             manifest_pod_name(record).text));
    mount_files(spec, WORKSPACE, "workspace");
    mount_files(spec, "/root", "home");
}

/* cubby's own timers come first, since they can say why the sandbox ended. */
static uint64_t deadline_seconds(const struct record *record)
{
    uint64_t end_ms = record->created_ms + record->lifetime_ms;
    return MIN((end_ms - MIN(end_ms, clock_wall_ms())) / SECOND_MS + DEADLINE_SLACK_S, INT32_MAX);
}

static void put_default(json_t *object, const char *key, json_t *value)
{
    scoped_json *held = value;
    if (!json_object_get(object, key))
        json_put(object, key, take(held));
}

json_t *manifest_pod(const struct record *record, const json_t *anchor, const char *guest_map)
{
    scoped_free char *expiry = backend_expiry_argument(record);
    json_t *spec = literal(pod_text), *container = object_at(spec, "containers.0");
    json_put(container, "image", json_text(record->image));
    json_put(container, "command",
             json_pack("[s, s, s]", manifest_guest_path(record).text, "pod", expiry));
    json_put(container, "resources", resources(&record->limits));
    json_object_set(spec, "runtimeClassName", object_at(site_of(record), "runtime_class"));
    if (record->temporary)
        json_put_number(spec, "activeDeadlineSeconds", deadline_seconds(record));
    add_volumes(spec, record, guest_map);

    json_t *pod = owned_new(record, "Pod", anchor, spec);
    template_apply(object_at(site_of(record), "template"), pod);
    put_default(container, "imagePullPolicy", json_string("IfNotPresent"));
    put_default(spec, "securityContext", json_object());
    put_default(object_at(spec, "securityContext"), "seccompProfile",
                literal("{'type': 'RuntimeDefault'}"));
    return pod;
}
