#include "backend/kubernetes/manifest.h"

#include <elf.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/base64.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/program.h"
#include "base/sha256.h"
#include "guest/boxes/names.h"
#include "link/account.h"
#include "link/protocol.h"
#include "storage/image/platform.h"

#define TEMPLATE_MAX (256 * KIB)
#define CONFIG_MAP_MAX MIB
/* Sandboxes are mostly idle, so a pod asks the scheduler for far less than its limits. */
#define REQUEST_MEMORY (128 * MIB)
#define REQUEST_CPU_MILLIS 10
#define DEADLINE_SLACK_S 60

static const struct {
    const char *path;
    const char *const *allowed;
} parts[] = {
    { "metadata", WORDS("name", "labels", "annotations") },
    { "spec",
      WORDS("affinity", "containers", "hostUsers", "imagePullSecrets", "nodeName", "nodeSelector",
            "priorityClassName", "runtimeClassName", "schedulerName", "securityContext",
            "serviceAccountName", "tolerations", "topologySpreadConstraints", "volumes") },
    { "spec.containers.0",
      WORDS("name", "env", "envFrom", "imagePullPolicy", "resources", "volumeMounts") },
};

static int check(const json_t *template, struct error *err)
{
    if (!text_equal(object_text(template, "kind"), "Pod"))
        return fail(err, EINVAL, "it must hold one object, of kind Pod");
    if (json_array_size(object_at(template, "spec.containers")) > 1)
        return fail(err, EINVAL, "it may have only one container, which stands for the sandbox");
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        const char *key;
        json_t *part = object_at(template, parts[i].path), *value;
        json_object_foreach (part, key, value) {
            if (text_index(parts[i].allowed, key) >= 0)
                continue;
            error_set(err, EINVAL, "it may not set %s.%.100s; it may set", parts[i].path, key);
            for (size_t j = 0; parts[i].allowed[j]; j++)
                error_append(err, "%s %s", j ? "," : "", parts[i].allowed[j]);
            return error_result(err);
        }
    }
    return 0;
}

json_t *template_read(const json_t *site, const char *path, struct error *err)
{
    struct stat file;
    scoped_json *template = NULL;
    if (stat(path, &file) < 0)
        error_set(err, EINVAL, "%s", strerror(errno));
    else if (!S_ISREG(file.st_mode) || (uint64_t)file.st_size > TEMPLATE_MAX)
        error_set(err, EINVAL, "it must be a file of at most 256 KiB");
    /* An empty patch, so that kubectl only turns YAML into JSON. */
    else if (kubectl_run(site,
                         WORDS("patch", "--local", "--type=merge", "--patch={}", "--output=json",
                               "--filename", path),
                         NULL, &template, err) == 0 &&
             check(template, err) == 0)
        return take(template);
    error_prefix(err, "cannot use the pod template %.200s", path);
    return NULL;
}

/* Lists are joined with ours last, since the last variable of a name is the one that counts. */
static void fill_in(json_t *ours, json_t *theirs) /* NOLINT(misc-no-recursion): as deep as ours. */
{
    const char *key;
    json_t *value;
    json_object_foreach (theirs, key, value) {
        json_t *own = json_object_get(ours, key);
        if (!own)
            json_put(ours, key, json_deep_copy(value));
        else if (text_equal(key, "containers"))
            fill_in(json_array_get(own, 0), json_array_get(value, 0));
        else if (json_is_object(own))
            fill_in(own, value);
        else
            for (size_t i = 0; json_is_array(own) && i < json_array_size(value); i++)
                json_array_insert_new(own, i, json_deep_copy(json_array_get(value, i)));
    }
}

/* `template` may be NULL. Where both have a value the pod's stays, but for resource requests. */
static void template_apply(const json_t *template, json_t *pod)
{
    const char *requests = "spec.containers.0.resources.requests";
    fill_in(pod, (json_t *)template);
    json_object_update(object_at(pod, requests), object_at(template, requests));
}

/* Cuts off what the kernel does not load, as strip would: symbols alone would not fit. */
static bool strip(struct buffer *program)
{
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    size_t end = sizeof header;
    if (program->length < sizeof header)
        return false;
    memcpy(&header, program->data, sizeof header);
    for (size_t i = 0; i < header.e_phnum; i++) {
        size_t at = header.e_phoff + i * sizeof segment;
        if (at > program->length - sizeof segment)
            return false;
        memcpy(&segment, program->data + at, sizeof segment);
        end = MAX(end, segment.p_offset + segment.p_filesz);
    }
    header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
    memcpy(program->data, &header, sizeof header);
    program->length = MIN(program->length, end);
    return header.e_ident[EI_CLASS] == ELFCLASS64;
}

static int read_guest(struct buffer *program, struct error *err)
{
    scoped_free char *path = program_path("cubby-guest", err);
    if (!path)
        return error_result(err);
    if (file_read(AT_FDCWD, path, 64 * MIB, program) < 0)
        return fail(err, errno, "cannot read %.600s: %m", path);
    if (!strip(program) || program->length > CONFIG_MAP_MAX)
        return fail(err, ENOTSUP,
                    "%.600s must be a 64-bit program that loads at most 1 MiB, to fit in a "
                    "ConfigMap; build cubby with optimization",
                    path);
    return 0;
}

static int upload(const json_t *site, const char *name, const struct buffer *program,
                  struct error *err)
{
    scoped_buffer encoded = { 0 };
    base64_encode(&encoded, program->data, program->length);
    scoped_json *map =
        json_pack("{s:s, s:s, s:{s:s, s:{s:s, s:s}}, s:b, s:{s:s}}", "apiVersion", "v1", "kind",
                  "ConfigMap", "metadata", "name", name, "labels", "app.kubernetes.io/managed-by",
                  "cubby", "app.kubernetes.io/component", "guest", "immutable", true, "binaryData",
                  GUEST_MAP_KEY, buffer_text(&encoded));
    int result = kubectl_create(site, map, NULL, err);
    return result == -EEXIST ? 0 : result;
}

char *guest_map_provide(const json_t *site, struct error *err)
{
    scoped_buffer program = { 0 }, row = { 0 };
    if (read_guest(&program, err) < 0)
        return NULL;
    struct sha256 digest = sha256_of(buffer_bytes(&program));
    /* No sandbox's name has a dot. */
    scoped_free char *name = xformat("cubby.guest.%.24s", digest.text);
    /* Asked for a table, the server leaves the contents out. */
    if (kubectl_text(site, WORDS("get", "configmap", name, "--ignore-not-found"), NULL, &row, err) <
            0 ||
        (!row.length && upload(site, name, &program, err) < 0))
        return NULL;
    return take(name);
}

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

struct manifest_name manifest_configmap_name(const char *id)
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

static json_t *owned_new(const struct record *record, const char *kind, const json_t *configmap,
                         json_t *spec)
{
    json_t *object = object_new(record, kind, manifest_pod_name(record).text);
    json_put(object_at(object, "metadata"), "ownerReferences",
             json_pack("[{s:s, s:s, s:s, s:s}]", "apiVersion", "v1", "kind", "ConfigMap", "name",
                       object_text(configmap, "metadata.name"), "uid",
                       object_text(configmap, "metadata.uid")));
    json_put(object, "spec", spec);
    return object;
}

static json_t *quantity(uint64_t amount, const char *unit)
{
    return json_format("%ju%s", (uintmax_t)amount, unit);
}

json_t *manifest_configmap(const struct record *record)
{
    return object_new(record, "ConfigMap", manifest_configmap_name(record->id).text);
}

json_t *manifest_claim(const struct record *record, const json_t *configmap)
{
    return owned_new(record, "PersistentVolumeClaim", configmap,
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
    struct account user;
    account_parse(record->user, &user);
    mount_files(spec, user.home, "home");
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

json_t *manifest_pod(const struct record *record, const json_t *configmap, const char *guest_map)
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

    json_t *pod = owned_new(record, "Pod", configmap, spec);
    template_apply(object_at(site_of(record), "template"), pod);
    put_default(container, "imagePullPolicy", json_string("IfNotPresent"));
    put_default(spec, "securityContext", json_object());
    put_default(object_at(spec, "securityContext"), "seccompProfile",
                literal("{'type': 'RuntimeDefault'}"));
    return pod;
}
