/* Checking a network's numbers, and finding its confident candidates.
 *
 * Floats are compared by their bits, since a compiler will not vectorise a maximum of floats. As
 * integers, floats of one sign are in the order of their magnitude, with the NaNs last. */
#include "core.h"

enum { BLOCK = 3072 }; /* Candidates read at once. Their maxima stay in the fastest cache. */
enum { GROUP = 4 };    /* Columns read at once, so that the maxima are written less often. */

static const float LOWEST_SCORE = -0.01f, HIGHEST_SCORE = 1.01f; /* Quantising may overshoot. */

INLINE uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

VECTORISED static float largest_magnitude(const uint32_t *floats, Index count) {
    uint32_t bits = 0;
    for (Index i = 0; i < count; i++) bits = MAX(bits, floats[i] & INT32_MAX);
    float largest;
    memcpy(&largest, &bits, sizeof largest);
    return largest;
}

bool all_within(const Array *values, double limit) {
    Index count = values->size[0];
    if (count && values->item_size == sizeof(float))
        return largest_magnitude((uint32_t *)values->data, count) <= limit;
    for (Index i = 0; i < count; i++)
        if (!(fabs(AT(double, values, i)) <= limit)) return false;
    return true;
}

INLINE int32_t maximum(const int32_t *scores, Index step, Index count, uint32_t *restrict lowest) {
    int32_t best = 0;
    for (Index i = 0; i < count; i++) {
        best = MAX(best, scores[i * step]);
        *lowest = MAX(*lowest, (uint32_t)scores[i * step]);
    }
    return best;
}

/* Writes the bits of each row's best score, and a column that is not after that score's. Returns
 * the bits of the most negative score, if there is one. Either way, memory is read in order. */
VECTORISED static uint32_t row_maxima(const Array *table, Index first, Index count,
                                      int32_t *restrict maxima, int32_t *restrict columns) {
    uint32_t lowest = 0;
    memset(maxima, 0, count * sizeof *maxima);
    memset(columns, 0, count * sizeof *columns);
    if (table->step[0] == sizeof(float)) {
        for (int32_t column = 0; column < table->size[1]; column += GROUP) {
            const int32_t *scores[GROUP]; /* At the table's end, its last column repeats. */
            for (int i = 0; i < GROUP; i++)
                scores[i] = &AT2(int32_t, table, first, MIN(column + i, table->size[1] - 1));
            for (Index row = 0; row < count; row++) {
                int32_t best = 0;
                for (int i = 0; i < GROUP; i++) {
                    best = MAX(best, scores[i][row]);
                    lowest = MAX(lowest, (uint32_t)scores[i][row]);
                }
                columns[row] = MAX(columns[row], -(best > maxima[row]) & column);
                maxima[row] = MAX(maxima[row], best);
            }
        }
        return lowest;
    }
    Index step = table->step[1] / (Index)sizeof(float);
    for (Index row = 0; row < count; row++) {
        const int32_t *scores = &AT(int32_t, table, first + row);
        /* With a constant step, the compiler makes a fast loop of its own. */
        if (step == 1) maxima[row] = maximum(scores, 1, table->size[1], &lowest);
        else maxima[row] = maximum(scores, step, table->size[1], &lowest);
    }
    return lowest;
}

Index best_classes(const Array *table, const Array *objectness, float confidence,
                   const Array *rows, const Array *scores, const Array *classes) {
    Index found = 0;
    for (Index first = 0; first < table->size[0]; first += BLOCK) {
        Index count = MIN(BLOCK, table->size[0] - first);
        int32_t maxima[BLOCK], columns[BLOCK];
        if (row_maxima(table, first, count, maxima, columns) > bits_of(LOWEST_SCORE))
            return BAD_VALUES;
        for (Index row = first; row < first + count; row++) {
            float best;
            memcpy(&best, &maxima[row - first], sizeof best);
            if (!(best <= HIGHEST_SCORE)) return BAD_VALUES;
            float score = objectness ? best * AT(float, objectness, row) : best;
            if (!(score > confidence)) continue;
            Index column = columns[row - first];
            while (column < table->size[1] - 1 && AT2(float, table, row, column) < best) column++;
            AT(int64_t, rows, found) = row;
            AT(float, scores, found) = score;
            AT(int64_t, classes, found++) = column;
        }
    }
    return found;
}
