/* The constants of the system calls that the C library does not wrap. musl toolchains often come
 * without the kernel's headers; the values are ABI, and the same on every architecture. */
#ifndef PIN_OS_KERNEL_ABI_H
#define PIN_OS_KERNEL_ABI_H

#if __has_include(<linux/futex.h>)
#include <linux/futex.h>
#include <linux/membarrier.h>
#include <linux/mempolicy.h>
#else
#define FUTEX_WAIT 0
#define FUTEX_WAKE 1
#define FUTEX_WAIT_PRIVATE 128
#define FUTEX_WAKE_PRIVATE 129
#define FUTEX_CMP_REQUEUE_PRIVATE 132
#define FUTEX_WAKE_OP_PRIVATE 133
#define FUTEX_OP_OR 2
#define FUTEX_OP_CMP_EQ 0
#define FUTEX_OP(op, operand, cmp, against) ((op) << 28 | (cmp) << 24 | (operand) << 12 | (against))

#define MEMBARRIER_CMD_QUERY 0
#define MEMBARRIER_CMD_PRIVATE_EXPEDITED 8
#define MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED 16

#define MPOL_DEFAULT 0
#define MPOL_PREFERRED 1
#define MPOL_F_NODE 1
#define MPOL_F_ADDR 2
#endif

#endif
