/* The files that people and other programs write. */
#include "fuzz.h"

#include "front/install/edit.h"
#include "front/plugin/plugin.h"
#include "front/profiles/code/code.h"

static void run_record(struct bytes input)
{
    struct error err;
    scoped_record record = { 0 }, again = { 0 };
    scoped_json *json = json_loadb(input.data, input.size, 0, NULL);
    if (record_from_json(&record, json, &err) < 0)
        return;
    scoped_json *saved = record_to_json(&record);
    require(record_from_json(&again, saved, &err) == 0);
    scoped_json *saved_again = record_to_json(&again);
    require(json_equal(saved, saved_again));
    json_decref(sandbox_describe(&record, true));
}

static void build_record(struct buffer *out)
{
    (void)out;
    char *items[] = { "a\xff=b", NULL };
    struct strings list = { items, 1 };
    scoped_json *box = json_pack("{s:s}", "scope", "me");
    struct record record = { .id = "a", .backend = "native", .image = "host", .upper = "u" };
    fuzz_seed_json(record_to_json(&record));
    record.image_id = record.creator = record.tenant = record.snapshot = record.frozen_upper = "a";
    record.project = record.audit_log = "/p";
    record.screen = "640x480";
    record.env = record.read = record.masks = record.hide = record.show = list;
    record.checkpoints = record.checkpoint_snapshots = record.wrap.write = list;
    record.network = (struct network_policy){ NETWORK_WEB, list, list, list };
    record.wrap.server = record.wrap.home = record.wrap.home_at = "/h";
    record.wrap.package = record.wrap.package_at = "/k";
    record.wrap.unix_sockets = true;
    record.box = box;
    fuzz_seed_json(record_to_json(&record));
}

static void run_settings(struct bytes input)
{
    scoped(settings_fini) struct settings settings = { 0 };
    setenv("XDG_CONFIG_HOME", fuzz_folder(), 1);
    fuzz_put("cubby/config.ini", input);
    if (settings_load(&settings, &(struct error){ 0 }) == 0)
        require(settings.memory <= settings.max_memory && settings.network <= settings.max_network);
}

/* Every row of the table, so that each has its own check reached. */
static void build_settings(struct buffer *out)
{
    static const char *const samples[] = {
        [SETTING_TEXT] = "a.com:1", [SETTING_PATH] = "/usr", [SETTING_SWITCH] = "on",
        [SETTING_COUNT] = "100",    [SETTING_CPUS] = "0.5",  [SETTING_SIZE] = "1g",
        [SETTING_DURATION] = "5m",
    };
    const struct setting *setting;
    for (size_t row = 0; (setting = setting_at(row)); row++) {
        buffer_printf(out, "%s = %s\n", setting->name,
                      setting->initial   ? setting->initial
                      : setting->choices ? setting->choices[0]
                                         : samples[setting->type]);
        fuzz_seed(out);
    }
}

static void run_client_files(struct bytes input)
{
    entry_editor *const editors[] = { edit_json, edit_toml, edit_yaml };
    scoped_json *entry = json_pack("{s:s, s:[s]}", "command", "c", "args", "a");
    scoped_json *before = json_loadb(input.data, input.size, 0, NULL);
    for (size_t i = 0; i < 2 * COUNT_OF(editors); i++) {
        scoped_buffer out = { 0 };
        const struct entry_edit edit = { input, TEXTS("servers", "cubby"), i % 2 ? entry : NULL };
        int found = editors[i / 2](&edit, &out, &(struct error){ 0 });
        if (found < !edit.entry || editors[i / 2] != edit_json || !before)
            continue;
        scoped_json *after = json_loadb(out.data, out.length, 0, NULL);
        require(after);
    }
}

static void run_listing(struct bytes input)
{
    struct error err;
    scoped_json *document = json_loadb(input.data, input.size, 0, NULL);
    scoped(plugin_fini) struct plugin plugin = { .spec = "1.0.0",
                                                 .name = xstrdup("a"),
                                                 .origin = xstrdup("a") };
    if (listing_read(&plugin.listing, document, NULL, &err) < 0 ||
        wiring_choose(&plugin.wiring, &plugin.listing, 0, &err) < 0)
        return;
    plugin_add_manifests(&plugin);
    plugin_add_skills(&plugin);
    plugin_add_readme(&plugin);
    plugin_add_limits(&plugin);
    require(json_object_size(plugin.files) == 5);
}

static void run_workspace_path(struct bytes input)
{
    scoped_free char *path = code_path_parse(input, &(struct error){ 0 });
    require(!path || (*path != '/' && !text_starts(path, "../") && !strstr(path, "/../")));
}

const struct target targets_documents[] = {
    { "record", run_record, .build = build_record,
      .words = TEXTS("\\x5c", "\\xff", "\\x00", "docker", "qemu"), .cost = 3 },
    { "settings", run_settings,
      TEXTS("\xef\xbb\xbf[cubby]\r\nmemory = 1.5GiB ; "
            "a\nidle_timeout=\"1h30m\"\ncpus=0.5\nnetwork=web\n"
            "allow-host=*.a.com, "
            "b.com\nallow-private=a:1\nenv=A=b\nread=~/.\naudit-commands=yes\n"),
      build_settings,
      TEXTS("\nmax-memory=1g\n", "\nmax-network=none\n", "\nmax-timeout=1s\n", "\nnetwork=nat\n",
            "\nbackend=", "docker", "kubernetes", "qemu", "vmware", "fly", "[cubby]", "\xc2\xa0",
            "\xff\xfe", "~/", "/../", "[::1]:1", "*.", "640x480", "https://", "a=b",
            "18446744073709551615"),
      .cost = 5 },
    { "listing", run_listing,
      TEXTS(
          "{\"name\":\"a/"
          "b\",\"description\":\"`d`\",\"tools\":[\"t\"],\"packages\":[{\"registryType\":\"pypi\","
          "\"identifier\":\"p\",\"version\":\"1\",\"runtimeArguments\":[{\"type\":\"named\","
          "\"name\":\"--from\","
          "\"value\":\"p=={v}\",\"variables\":{\"v\":{\"default\":\"1\"}}}],"
          "\"environmentVariables\":[{\"name\":\"KEY\"}]}]}",
          "{\"name\":\"a\",\"packages\":[{\"registry_type\":\"oci\",\"identifier\":\"a/"
          "b:c\",\"registry_base_url\":\"https://r/\"}]}",
          "{\"server\":{\"name\":\"a\",\"remotes\":[{\"type\":\"sse\",\"url\":\"http://[::1]:1/"
          "?a=b\",\"headers\":[{\"name\":\"A\",\"value\":\"b\"}]}]}}"),
      .cost = 3 },
    { "workspace-path", run_workspace_path, TEXTS("/workspace/a/./b", "a/../b") },
    { "client-files", run_client_files,
      TEXTS("{\"servers\":{\"cubby\":{},\"b\":[1,\"\\\"\"]}}", "{a:1,/*c*/}//d",
            "a='''\n'''\n[servers.cubby]\nb=1\n[c]", "---\nservers:\n  cubby:\n    a: 1\nb: 2") },
    { 0 },
};
