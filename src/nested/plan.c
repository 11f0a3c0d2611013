#include "nested/plan.h"

#include "base/bits.h"
#include "base/error.h"
#include "base/sized.h"
#include "nested/survey.h"

#include <stdlib.h>
#include <string.h>

/* More than any address space has room to describe. Below them, table sizes cannot overflow. */
#define MOST_FIELDS ((size_t)1 << 24)
#define MOST_ITEMS ((size_t)1 << 48)

static pin_status check_field(const pin_field *field) {
    if (pin_element_bytes(field->dtype) == 0) {
        return PIN_FAIL(PIN_ERR_INVALID, "dtype %d is not a pin_dtype", field->dtype);
    }
    if (field->ndim < 0 || field->ndim > PIN_MAX_NDIM) {
        return PIN_FAIL(PIN_ERR_INVALID, "ndim is %d, not from 0 to %d", field->ndim, PIN_MAX_NDIM);
    }
    if (field->layout < PIN_JAGGED || field->layout > PIN_PADDED) {
        return PIN_FAIL(PIN_ERR_INVALID, "layout %d is not a pin_layout", field->layout);
    }
    if (field->offsets_dtype != PIN_INT64 && field->offsets_dtype != PIN_INT32) {
        return PIN_FAIL(PIN_ERR_INVALID, "offsets_dtype is %d, not PIN_INT64 or PIN_INT32",
                        field->offsets_dtype);
    }
    if (field->items == NULL && field->count > 0) {
        return PIN_FAIL(PIN_ERR_INVALID, "items is NULL, but count is %zu", field->count);
    }
    if (field->count > MOST_ITEMS) {
        return PIN_FAIL(PIN_ERR_OVERFLOW, "count is %zu, more items than memory can hold",
                        field->count);
    }
    return PIN_OK;
}

static pin_status read_field(const pin_field *fields, size_t index, pin_field *field) {
    /* Field 0 is read first, which checks the step. */
    const void *theirs = (const char *)fields + index * fields->struct_size;
    if (*(const size_t *)theirs != fields->struct_size) {
        return PIN_FAIL(PIN_ERR_INVALID,
                        "struct_size is %zu, but field 0 has %zu: set up each with PIN_FIELD_INIT",
                        *(const size_t *)theirs, fields->struct_size);
    }
    *field = (pin_field)PIN_FIELD_INIT;
    PIN_TRY(pin_sized_read(field, sizeof *field, theirs, offsetof(pin_field, layout), "pin_field"));
    if (field->offsets_dtype == 0) {
        field->offsets_dtype = PIN_INT64;
    }
    return check_field(field);
}

static void set_values_shape(pin_field_record *record, size_t units, const int64_t *largest) {
    int64_t *shape = record->values_shape;
    if (record->layout == PIN_PADDED) {
        memcpy(shape + 1, largest, (size_t)record->ndim * sizeof *shape);
        shape[0] = (int64_t)record->count;
        return;
    }
    if (record->layout == PIN_JAGGED) {
        memcpy(shape, largest, (size_t)record->ndim * sizeof *shape);
    }
    shape[0] = (int64_t)units;
}

/* As with items, the extents that are not zero must make a size that fits. */
static bool measure_values(pin_field_plan *plan, pin_field_record *record) {
    int64_t bound = (int64_t)plan->element_bytes;
    plan->unit_bytes = plan->element_bytes;
    for (int32_t axis = 0; axis < pin_values_ndim(record); axis++) {
        int64_t extent = record->values_shape[axis];
        if (__builtin_mul_overflow(bound, extent + (extent == 0), &bound)) {
            return false;
        }
        plan->unit_bytes *= axis > 0 ? (size_t)extent : 1;
    }
    record->values.bytes = plan->unit_bytes * (size_t)record->values_shape[0];
    return true;
}

static bool place(pin_part *part, uint64_t *end) {
    part->at = *end;
    if (part->bytes > INT64_MAX - PIN_PART_ALIGNMENT ||
        *end > INT64_MAX - PIN_PART_ALIGNMENT - part->bytes) {
        return false;
    }
    *end = pin_round_up(*end + part->bytes, PIN_PART_ALIGNMENT);
    return true;
}

static bool place_parts(pin_field_record *record, uint64_t *end) {
    bool fits = true;
    if (record->layout != PIN_PADDED) {
        record->offsets.bytes = (record->count + 1) * pin_element_bytes(record->offsets_dtype);
        fits &= place(&record->offsets, end);
    }
    if (record->layout != PIN_JAGGED) {
        record->sizes.bytes = record->count * (size_t)record->ndim * sizeof(int64_t);
        fits &= place(&record->sizes, end);
    }
    return fits && place(&record->values, end);
}

static pin_status plan_field(pin_plan *batch, size_t index, pin_crew crew) {
    pin_field_plan *plan = &batch->fields[index];
    const pin_field *field = &plan->field;
    size_t groups = pin_divide_up(field->count, PIN_GROUP_ITEMS);
    plan->element_bytes = pin_element_bytes(field->dtype);
    plan->group_starts = malloc((groups + 1) * sizeof *plan->group_starts);
    if (plan->group_starts == NULL) {
        return PIN_FAIL(PIN_ERR_OUT_OF_MEMORY,
                        "field %zu: out of host memory: malloc failed for a plan of %zu items",
                        index, field->count);
    }
    int64_t largest[PIN_MAX_NDIM];
    PIN_TRY(pin_survey(plan, index, batch->with_values, crew, largest));

    pin_field_record *record = &batch->header->fields[index];
    *record = (pin_field_record){.dtype = field->dtype,
                                 .ndim = field->ndim,
                                 .layout = field->layout,
                                 .offsets_dtype = field->offsets_dtype,
                                 .count = field->count,
                                 .max_rows = field->ndim > 0 ? largest[0] : field->count > 0};
    plan->record = record;
    set_values_shape(record, plan->group_starts[groups], largest);
    if (!measure_values(plan, record) || !place_parts(record, &batch->header->bytes)) {
        return PIN_FAIL(PIN_ERR_OVERFLOW,
                        "field %zu: its %zu items%s bring the batch past 2^63 - 1 bytes", index,
                        field->count,
                        field->layout == PIN_PADDED ? ", padded to the largest shape," : "");
    }
    batch->item_count += field->count;
    return PIN_OK;
}

static pin_status plan_fields(const pin_field *fields, size_t count, pin_crew crew,
                              pin_plan *plan) {
    for (size_t i = 0; i < count; i++) {
        pin_status status = read_field(fields, i, &plan->fields[i].field);
        if (status != PIN_OK) {
            return PIN_FAIL(status, "field %zu: %s", i, pin_last_error());
        }
        PIN_TRY(plan_field(plan, i, crew));
    }
    return PIN_OK;
}

pin_status pin_plan_make(const pin_field *fields, size_t field_count, bool with_values,
                         pin_crew crew, pin_plan *plan) {
    if (fields == NULL && field_count > 0) {
        return PIN_FAIL(PIN_ERR_INVALID, "`fields` is NULL, but field_count is %zu", field_count);
    }
    if (field_count > MOST_FIELDS) {
        return PIN_FAIL(PIN_ERR_OVERFLOW, "field_count is %zu, and a batch holds at most %zu",
                        field_count, MOST_FIELDS);
    }
    *plan = (pin_plan){.header = malloc(pin_header_bytes(field_count)),
                       .fields = calloc(pin_max(field_count, 1), sizeof *plan->fields),
                       .with_values = with_values};
    if (plan->header == NULL || plan->fields == NULL) {
        free(plan->header);
        free(plan->fields);
        return PIN_FAIL_MALLOC("a batch's plan");
    }
    memcpy(plan->header->magic, PIN_BATCH_MAGIC, sizeof plan->header->magic);
    plan->header->version = PIN_BATCH_VERSION;
    plan->header->field_count = (uint32_t)field_count;
    plan->header->bytes = pin_round_up(pin_header_bytes(field_count), PIN_PART_ALIGNMENT);
    pin_status status = plan_fields(fields, field_count, crew, plan);
    if (status != PIN_OK) {
        pin_plan_free(plan);
    }
    return status;
}

void pin_plan_free(pin_plan *plan) {
    for (size_t i = 0; i < plan->header->field_count; i++) {
        free(plan->fields[i].group_starts);
    }
    free(plan->fields);
    free(plan->header);
}
