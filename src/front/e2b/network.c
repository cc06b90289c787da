/* E2B's network rules, as far as a cubby policy can keep to them. */
#include "sandbox/network.h"

#include "front/e2b/routes.h"

#define EVERYTHING "0.0.0.0/0"

void network_choice_fini(struct network_choice *choice)
{
    strings_fini(&choice->hosts);
    json_decref(choice->facts);
}

static bool is_given(const json_t *value)
{
    return json_object_size(value) || json_array_size(value) || json_string_length(value);
}

static int read_list(const json_t *rules, const char *key, struct strings *out, struct error *err)
{
    const json_t *list = json_object_get(rules, key);
    json_names_value(list, out);
    if (list && !json_is_null(list) &&
        (!json_is_array(list) || out->count != json_array_size(list)))
        return fail(err, EINVAL, "%s must be a list of strings", key);
    return 0;
}

static int add_allowed(char *item, struct strings *hosts, struct error *err)
{
    char *slash = strchr(item, '/');
    if (text_index(WORDS(EVERYTHING, "::/0"), item) >= 0) {
        strings_add_once(hosts, "*");
        return 0;
    }
    if (slash && !text_equal(slash, strchr(item, ':') ? "/128" : "/32"))
        return fail(
            err, ENOTSUP,
            "cubby allows hosts, not ranges such as '%.80s'; list names or addresses in allowOut",
            item);
    strings_add_once(hosts, strsep(&item, "/"));
    return 0;
}

int network_read(const struct settings *settings, const json_t *rules, const json_t *internet,
                 struct network_choice *choice, struct error *err)
{
    scoped_strings allowed = { 0 }, denied = { 0 };
    if ((rules && !json_is_object(rules) && !json_is_null(rules)) ||
        (internet && !json_is_boolean(internet) && !json_is_null(internet)))
        return fail(err, EINVAL,
                    "network must be an object, and allow_internet_access true or false");
    for (const char *const *key =
             WORDS("rules", "egressProxy", "maskRequestHost", "httpsPorts", "dnsServers");
         *key; key++)
        if (is_given(json_object_get(rules, *key)))
            return fail(err, ENOTSUP, "cubby does not have network.%s; leave it out%s", *key,
                        text_equal(*key, "rules") ? ", and for a token start cubby with --secret"
                                                  : "");
    if (read_list(rules, "allowOut", &allowed, err) < 0 ||
        read_list(rules, "denyOut", &denied, err) < 0)
        return error_result(err);
    choice->lists = json_is_false(internet) || strings_contain(&denied, EVERYTHING);
    if (denied.count && !choice->lists)
        return fail(err, ENOTSUP,
                    "cubby cannot deny some addresses and allow the rest; put " EVERYTHING
                    " in denyOut, and the hosts that you need in allowOut");
    for (size_t i = 0; choice->lists && i < allowed.count; i++)
        if (add_allowed(allowed.items[i], &choice->hosts, err) < 0)
            return error_result(err);
    uint64_t mode = choice->lists ? (choice->hosts.count ? NETWORK_WEB : NETWORK_NONE)
                    : settings_source(settings, "network")
                        ? settings->network
                        : MIN(settings->max_network, NETWORK_WEB);
    choice->mode = network_mode_names[mode];
    choice->lists = choice->hosts.count;
    choice->facts = json_pack("{s:b, s:o}", "allowInternetAccess", mode != NETWORK_NONE, "network",
                              json_is_object(rules) ? json_deep_copy(rules) : json_object());
    return 0;
}

static int change(struct e2b_call *call, struct network_choice *choice, struct error *err)
{
    const struct settings *settings = call->api->context->settings;
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    const struct strings *hosts = choice->lists                     ? &choice->hosts
                                  : text_equal(choice->mode, "web") ? &settings->allow_hosts
                                                                    : NULL;
    if (sandbox_open_for(&call->caller, call->lease->id, OPERATION_SET_NETWORK, true, &sandbox,
                         err) < 0 ||
        network_change(&sandbox, choice->mode, hosts, err) < 0)
        return error_result(err);
    json_put(json_object_get(choice->facts, "network"), "allowPublicTraffic",
             json_incref(json_object_get(json_object_get(call->lease->facts, "network"),
                                         "allowPublicTraffic")));
    LOCKED(&call->api->lock);
    json_decref(call->lease->network);
    call->lease->network = take(choice->facts);
    return 0;
}

int network_update(struct e2b_call *call, struct error *err)
{
    scoped(network_choice_fini) struct network_choice choice = { 0 };
    if (call_find_lease(call, err) < 0 ||
        network_read(call->api->context->settings, call->body,
                     json_object_get(call->body, "allow_internet_access"), &choice, err) < 0)
        return error_result(err);
    return change(call, &choice, err);
}
