/* Text for the person, who reads it in a terminal or in their client's log. */
#pragma once

/* One line of "cubby: ..." on standard error, with control characters as escapes. */
void wrap_say(const char *fmt, ...) __attribute__((format(printf, 1, 2)));

/* `word` as a shell would need it, for a flag that is meant to be pasted. The caller frees it. */
char *wrap_quote(const char *word);
