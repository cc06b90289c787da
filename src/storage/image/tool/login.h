/* Answers a registry's demand that we log in. */
#pragma once

#include "storage/image/reference.h"
#include "storage/image/tool/http.h"

/* Gives the value of an Authorization header that lets us pull `reference`, for the caller to
 * free. `challenge` is the WWW-Authenticate header of `registry_url`. */
int login_answer(CURL *curl, const struct reference *reference, const char *registry_url,
                 const char *challenge, char **authorization, struct error *err);

/* After a refusal: adds why no log-in could be read, if none could. */
void login_explain(struct error *err);
