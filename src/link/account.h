/* Who a command runs as. In records and messages it is the text NAME:UID:GID:HOME. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define ACCOUNT_ROOT "root:0:0:/root"
#define ACCOUNT_USER "user:1000:1000:/home/user"

struct account {
    char name[256], home[1024];
    uint32_t uid, gid;
};

/* NULL is root. False if the text is not an account's, or could not stand in /etc/passwd. */
bool account_parse(const char *text, struct account *account);
