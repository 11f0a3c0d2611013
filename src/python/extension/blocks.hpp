// Pinned memory that lasts as long as any view of it.
#ifndef PIN_PYTHON_BLOCKS_HPP
#define PIN_PYTHON_BLOCKS_HPP

#include "pools.hpp"

#include <nanobind/stl/unique_ptr.h>

#include <atomic>
#include <utility>
#include <vector>

namespace pin_python {

// The owner of memory that blocks only borrow. Its destructor must not wait for a device.
struct Lender {
    // PyTorch may have queued a copy of the memory without telling us.
    std::atomic<bool> has_unfenced_copies = false;

    virtual ~Lender() = default;
};

// A plain block, a batch, or a plain block with a batch opened in it.
struct Block {
    SharedPool pool;                // null in a loader's worker
    std::shared_ptr<Lender> lender; // if set, `own` is the lender's
    void *own = nullptr;
    size_t own_bytes = 0;
    pin_batch *batch = nullptr;
    std::vector<bool> has_equal_items; // for the batch's first fields, where that is known
    // Its address has been given to other code, while PyTorch did not report its copies.
    std::atomic<bool> exposed = false;

    explicit Block(SharedPool source) : pool(std::move(source)) {}
    Block(SharedPool source, std::shared_ptr<Lender> owner, void *start, size_t bytes)
        : pool(std::move(source)), lender(std::move(owner)), own(start), own_bytes(bytes) {}
    Block(const Block &) = delete;
    Block &operator=(const Block &) = delete;
    ~Block();

    void expose();
    char *data() const {
        return static_cast<char *>(own != nullptr ? own : pin_batch_data(batch));
    }
    size_t size() const {
        return own != nullptr ? own_bytes : pin_batch_bytes(batch);
    }
};

void bind_blocks(nb::module_ &module);

} // namespace pin_python

#endif
