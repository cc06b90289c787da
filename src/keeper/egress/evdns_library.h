/* libevent's resolver, loaded at the first lookup. Linking to it would add a quarter of a
 * millisecond to every start of cubby, and most sandboxes never resolve a name. */
#pragma once

#include <event2/dns.h>

struct evdns_library {
    __typeof__(evdns_base_new) *base_new;
    __typeof__(evdns_base_set_option) *base_set_option;
    __typeof__(evdns_base_resolv_conf_parse) *base_resolv_conf_parse;
    __typeof__(evdns_base_load_hosts) *base_load_hosts;
    __typeof__(evdns_base_clear_host_addresses) *base_clear_host_addresses;
    __typeof__(evdns_base_clear_nameservers_and_suspend) *base_clear_nameservers_and_suspend;
    __typeof__(evdns_base_resume) *base_resume;
    __typeof__(evdns_getaddrinfo) *getaddrinfo;
};

/* The libevent_extra beside the libevent_core that is in use. The caller frees it. */
char *evdns_library_path(void);

/* NULL if it cannot be loaded. */
const struct evdns_library *evdns_library_load(void);
