#include "storage/image/tool/news.h"

#include "storage/image/image.h"

void news_progress(const char *text, uint64_t done, uint64_t total)
{
    struct fetch_news news = { .done = done, .total = total };
    error_set(&news.note, 0, "%s", text);
    fd_write_all(STDOUT_FILENO, &news, sizeof news);
}

void news_finish(const struct error *failure)
{
    struct fetch_news news = { .last = true };
    if (failure)
        error_set(&news.note, failure->code, "%s", failure->text);
    fd_write_all(STDOUT_FILENO, &news, sizeof news);
}
