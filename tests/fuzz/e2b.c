/* What E2B's clients send. */
#include "fuzz.h"

#include "front/e2b/formats.h"
#include "front/e2b/multipart.h"

static void run_frames(struct bytes input)
{
    struct error err;
    for (;;) {
        scoped_json *message = NULL, *again = NULL;
        scoped_buffer written = { 0 };
        ssize_t size = frame_parse(input, &message, &err);
        if (size <= 0)
            return;
        require((size_t)size <= input.size && json_is_object(message));
        frame_write(&written, FRAME_MESSAGE, message);
        require(frame_parse(buffer_bytes(&written), &again, &err) == (ssize_t)written.length);
        fuzz_take(&input, (size_t)size);
    }
}

static void build_frames(struct buffer *out)
{
    scoped_json *message = json_pack("{s:{s:s}}", "process", "cmd", "sh");
    frame_write(out, FRAME_MESSAGE, message);
    frame_write(out, FRAME_MESSAGE, message);
}

static int read_form(struct bytes input, size_t piece, struct buffer *story)
{
    scoped(multipart_fini) struct multipart form;
    struct error err;
    int news = multipart_init(&form, "multipart/form-data; boundary=\"b\"", &err);
    while (input.size && news >= 0) {
        struct bytes next = fuzz_take(&input, piece), data;
        buffer_append(&form.input, next.data, next.size);
        while ((news = multipart_next(&form, &data, &err)) > 0)
            if (news == MULTIPART_DATA)
                buffer_append(story, data.data, data.size);
            else
                buffer_printf(story, "<%d %s>", news, form.filename ? form.filename : "");
    }
    return news < 0 ? -1 : (int)form.stage;
}

/* However it is cut, a form has the same parts. */
static void run_form(struct bytes input)
{
    scoped_buffer whole = { 0 }, cut = { 0 };
    require(read_form(input, SIZE_MAX, &whole) == read_form(input, 3, &cut));
    require(whole.length == cut.length &&
            memcmp(buffer_text(&whole), buffer_text(&cut), cut.length) == 0);
}

static void run_texts(struct bytes input)
{
    scoped_free char *text = xstrndup(input.data, input.size),
                     *path = path_from_home("/home/user", text);
    scoped_free char *closed = xformat("%s/", path);
    scoped_json *metadata = json_pack("{s:s}", "a b", "c&d");
    scoped(multipart_fini) struct multipart form;
    multipart_init(&form, text, &(struct error){ 0 });
    metadata_matches(metadata, text);
    require(*path == '/' && !strstr(closed, "/../") && !strstr(closed, "/./") &&
            !strstr(path, "//"));
}

const struct target targets_e2b[] = {
    { "e2b-frames", run_frames, .build = build_frames },
    { "e2b-form", run_form,
      TEXTS("x\r\n--b\r\nContent-Disposition: form-data; name=file; "
            "filename=\"a%22\\\\;\"\r\n\r\none\r\n-\r\n"
            "--b\r\n\r\n\r\n--b--\r\n") },
    { "e2b-texts", run_texts,
      TEXTS("a%2520b%3Dc%2526d", "~/../a//./b", "multipart/form-data; a; boundary=\"x") },
    { 0 },
};
