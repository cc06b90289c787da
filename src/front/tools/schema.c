/* JSON Schema for a tool's arguments, in the small subset that every client and model accepts. */
#include "front/tools/tool.h"

static json_t *number_json(const struct param *param, double number)
{
    return param->type == PARAM_INTEGER ? json_integer((json_int_t)number) : json_real(number);
}

static json_t *param_schema(const struct param *param)
{
    static const char *const types[] = {
        [PARAM_TEXT] = "string",   [PARAM_DATA] = "string",  [PARAM_INTEGER] = "integer",
        [PARAM_NUMBER] = "number", [PARAM_FLAG] = "boolean", [PARAM_TEXTS] = "array",
        [PARAM_OBJECTS] = "array",
    };
    json_t *schema = json_pack("{s:s}", "type", types[param->type]);
    json_put(schema, "description",
             param->initial ? json_format("%s Default: %s.", param->help, param->initial)
                            : json_string(param->help));
    if (param->type == PARAM_INTEGER || param->type == PARAM_NUMBER) {
        json_put(schema, "minimum", number_json(param, param->min));
        if (param->max)
            json_put(schema, "maximum", number_json(param, param->max));
    }
    if (param->choices) {
        json_t *choices = json_array();
        for (const char *const *choice = param->choices; *choice; choice++)
            json_array_append_new(choices, json_string(*choice));
        json_put(schema, "enum", choices);
    }
    if (param->type == PARAM_TEXTS)
        json_put(schema, "items", json_pack("{s:s}", "type", "string"));
    if (param->type == PARAM_OBJECTS)
        json_put(schema, "items", arguments_schema(param->fields));
    return schema;
}

json_t *arguments_schema(const struct param *params)
{
    json_t *properties = json_object();
    scoped_json *required = json_array();
    for (const struct param *param = params; param->name; param++) {
        json_put(properties, param->name, param_schema(param));
        if (param->required)
            json_array_append_new(required, json_string(param->name));
    }
    json_t *schema = json_pack("{s:s, s:o}", "type", "object", "properties", properties);
    if (json_array_size(required))
        json_object_set(schema, "required", required);
    return schema;
}

static void add_lengths(const struct param *param, json_t *schema)
{
    bool list = param->type == PARAM_TEXTS || param->type == PARAM_OBJECTS;
    if (list && param->required)
        json_put_number(schema, "minItems", 1);
    if (list)
        json_put_number(schema, "maxItems", (uint64_t)param->max);
    if (param->type == PARAM_OBJECTS)
        json_put(json_object_get(schema, "items"), "additionalProperties", json_false());
    if (param->type == PARAM_DATA && param->min) {
        json_put_number(schema, "minLength", (uint64_t)param->min);
        json_put_number(schema, "maxLength", (uint64_t)param->max);
    }
}

static json_t *dialect_param_schema(const struct param *param)
{
    json_t *schema = param_schema(param);
    add_lengths(param, schema);
    json_object_del(schema, "description");
    if (param->initial)
        json_put(schema, "default", json_loads(param->initial, JSON_DECODE_ANY, NULL));
    else if (!param->required)
        schema = json_pack("{s:[o, {s:s}], s:n}", "anyOf", schema, "type", "null", "default");
    json_put(schema, "description", json_string(param->help));
    return schema;
}

json_t *arguments_dialect_schema(const struct param *params)
{
    json_t *schema = arguments_schema(params);
    for (const struct param *param = params; param->name; param++)
        json_put(json_object_get(schema, "properties"), param->name, dialect_param_schema(param));
    return schema;
}
