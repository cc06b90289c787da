/* Uploads and downloads, which pass through in pieces. */
#define ZLIB_CONST
#include <zlib.h>

#include "front/e2b/entries.h"
#include "front/e2b/multipart.h"
#include "front/e2b/routes.h"

#define BLOCK (256 * KIB)
#define FILES_MAX 100000
#define HEADER_PREFIX "x-metadata-"

static int send_piece(void *user, struct bytes piece, struct error *err)
{
    struct request *request = user;
    if (!request_is_answered(request))
        request_begin(request, 200, "application/octet-stream");
    return request_write(request, piece, err);
}

int transfers_download(struct e2b_call *call, struct error *err)
{
    scoped_free char *path = call_path(call, call_query(call, "path"));
    if (files_download(&call->sandbox, path, send_piece, call->request, err) < 0)
        return error_result(err);
    if (!request_is_answered(call->request))
        request_reply(call->request, 200, "application/octet-stream", bytes_of(""));
    return 0;
}

struct receiver {
    struct e2b_call *call;
    struct strings attributes;
    json_t *metadata;
    struct upload upload;
    char *path;            /* Of the file that is being written, or NULL. */
    struct multipart form; /* With no delimiter, the body is the file. */
    z_stream gzip;
    bool compressed, inflated_whole;
    uint64_t bytes;
};

static void receiver_fini(struct receiver *self)
{
    strings_fini(&self->attributes);
    json_decref(self->metadata);
    upload_fini(&self->upload);
    free(self->path);
    multipart_fini(&self->form);
    inflateEnd(&self->gzip);
}

static int begin_file(struct receiver *self, const char *filename, struct error *err)
{
    const char *given = call_query(self->call, "path"), *name = given && *given ? given : filename;
    if (!name || !*name)
        return fail(err, EINVAL, "the upload names no path");
    if (json_array_size(self->call->reply) >= (name == given ? 1 : FILES_MAX))
        return fail(err, EINVAL, "an upload has at most %d files, or one if it has a path",
                    FILES_MAX);
    self->path = call_path(self->call, name);
    return upload_start(&self->upload, &self->call->sandbox, self->path, &self->attributes, err);
}

static int end_file(struct receiver *self, struct error *err)
{
    scoped_free char *path = take(self->path);
    if (upload_finish(&self->upload, err) < 0)
        return error_result(err);
    self->bytes += self->upload.size;
    upload_fini(&self->upload);
    self->upload = UPLOAD_NONE;
    json_array_append_new(self->call->reply,
                          json_pack("{s:o, s:s, s:o, s:O*}", "name", json_text(basename(path)),
                                    "type", "file", "path", json_text(path), "metadata",
                                    json_object_size(self->metadata) ? self->metadata : NULL));
    return 0;
}

static int take_plain(struct receiver *self, struct bytes piece, struct error *err)
{
    struct multipart *form = &self->form;
    int news = 0, result = 0;
    if (!form->delimiter)
        return upload_write(&self->upload, piece, err);
    buffer_append(&form->input, piece.data, piece.size);
    while (result == 0 && (news = multipart_next(form, &piece, err)) > 0)
        if (news == MULTIPART_BEGIN && form->name && text_equal(form->name, "file"))
            result = begin_file(self, form->filename, err);
        else if (self->path)
            result = news == MULTIPART_DATA ? upload_write(&self->upload, piece, err)
                                            : end_file(self, err);
    return MIN(news, result);
}

static int take_compressed(struct receiver *self, struct bytes piece, struct error *err)
{
    scoped_free char *block = xrealloc(NULL, BLOCK, 1);
    z_stream *gzip = &self->gzip;
    gzip->next_in = (const Bytef *)piece.data;
    gzip->avail_in = (uInt)piece.size;
    do {
        if (self->inflated_whole)
            inflateReset(gzip);
        gzip->next_out = (Bytef *)block;
        gzip->avail_out = BLOCK;
        int status = inflate(gzip, Z_NO_FLUSH);
        self->inflated_whole = status == Z_STREAM_END;
        if (status < 0 && status != Z_BUF_ERROR)
            return fail(err, EINVAL, "the body is not valid gzip");
        if (take_plain(self, (struct bytes){ block, BLOCK - gzip->avail_out }, err) < 0)
            return error_result(err);
    } while (gzip->avail_in || (!gzip->avail_out && !self->inflated_whole));
    return 0;
}

static int prepare(struct receiver *self, struct error *err)
{
    const struct strings *headers = &self->call->request->headers;
    const char *type = call_header(self->call, "content-type"),
               *coding = call_header(self->call, "content-encoding");
    for (size_t i = 0; i < headers->count; i++) {
        if (!text_starts(headers->items[i], HEADER_PREFIX))
            continue;
        scoped_free char *name = xstrdup(headers->items[i] + strlen(HEADER_PREFIX));
        char *value = name;
        strings_adopt(&self->attributes, xformat(METADATA_PREFIX "%s", name));
        strsep(&value, "=");
        json_put(self->metadata, name, json_text(value));
    }
    self->compressed = coding && !text_equal(coding, "identity");
    if (self->compressed &&
        (!text_equal(coding, "gzip") || inflateInit2(&self->gzip, MAX_WBITS + 16) != Z_OK))
        return fail(err, EINVAL, "an upload can be compressed only with gzip");
    return type && strcasestr(type, "multipart/form-data") == type
               ? multipart_init(&self->form, type, err)
               : begin_file(self, NULL, err);
}

int transfers_upload(struct e2b_call *call, struct error *err)
{
    scoped(receiver_fini) struct receiver self = { call, .metadata = json_object(), UPLOAD_NONE };
    scoped_buffer piece = { 0 };
    ssize_t got;
    call->reply = json_array();
    if (prepare(&self, err) < 0)
        return error_result(err);
    for (; (got = request_read(call->request, &piece, err)); piece.length = 0)
        if (got < 0 ||
            (self.compressed ? take_compressed : take_plain)(&self, buffer_bytes(&piece), err) < 0)
            return error_result(err);
    if ((self.compressed && !self.inflated_whole) ||
        (self.form.delimiter && self.form.stage != MULTIPART_DONE))
        return fail(err, EINVAL, "the body ends too soon, so its last file was not written");
    if (self.path && end_file(&self, err) < 0)
        return error_result(err);
    json_put_number(call->audit, "files", json_array_size(call->reply));
    json_put_number(call->audit, "bytes", self.bytes);
    return 0;
}
