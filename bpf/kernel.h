/* The kernel types that we read, with only the fields that we read. CO-RE finds their offsets. */
#pragma once

#include "portable.h"

#include <bpf/bpf_core_read.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

/* Only for its size. */
struct pt_regs {
	long first;
};

struct pid_namespace {
	unsigned int level;
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

struct super_block {
	u32 s_dev;
};

struct inode {
	struct super_block *i_sb;
	unsigned short i_mode;
	unsigned long i_ino;
	s64 i_size;
	u32 i_generation;
};

struct file {
	struct inode *f_inode;
	void *private_data;
	s64 f_pos;
};

struct in6_addr {
	u8 bytes[16];
};

struct sock_common {
	unsigned short skc_family;
	u32 skc_daddr;
	u16 skc_dport, skc_num;
	struct in6_addr skc_v6_daddr;
};

struct sock {
	struct sock_common __sk_common; /* NOLINT(bugprone-reserved-identifier) */
	long sk_rcvtimeo;
	int sk_rcvlowat;
};

struct socket {
	struct sock *sk;
};

struct fdtable {
	unsigned int max_fds;
	struct file **fd;
};

struct files_struct {
	struct fdtable *fdt;
	unsigned int next_fd;
};

struct path {
	struct vfsmount *mnt;
	struct dentry *dentry;
};

struct fs_struct {
	struct path root;
};

struct restart_block {
	struct {
		u32 *uaddr;
		u32 val;
	} futex;
};

struct mm_struct {
	unsigned long start_stack;
	struct file *exe_file;
};

struct vm_unmapped_area_info {
	unsigned long length;
};

typedef struct {
	int counter;
} atomic_t;

typedef struct {
	unsigned long sig[1];
} sigset_t;

struct sigpending {
	sigset_t signal;
};

struct sigaction {
	void *sa_handler;
};

struct k_sigaction {
	struct sigaction sa;
};

struct sighand_struct {
	struct k_sigaction action[64];
};

struct list_head {
	struct list_head *next;
};

struct signal_struct {
	struct sigpending shared_pending;
	atomic_t live;
	struct list_head thread_head;
};

struct thread_info {
	unsigned long flags;
};

struct sched_entity {
	u64 sum_exec_runtime;
};

struct task_struct {
	struct thread_info thread_info;
	struct sched_entity se;
	unsigned int __state; /* NOLINT(bugprone-reserved-identifier): the kernel's name */
	unsigned int flags;
	unsigned int in_iowait : 1;
	struct fs_struct *fs;
	struct files_struct *files;
	struct restart_block restart_block;
	unsigned int ptrace;
	struct mm_struct *mm;
	int *clear_child_tid;
	unsigned long min_flt, maj_flt;
	int pid;
	int tgid;
	struct task_struct *parent; /* its tracer, if it has one */
	struct list_head children, thread_node;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct signal_struct *signal;
	struct sighand_struct *sighand;
	struct sigpending pending;
	sigset_t blocked;
	unsigned long jobctl;
};

struct bpf_iter_meta {
	struct seq_file *seq;
};

struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
};

struct hrtimer {
	s64 _softexpires;
};

struct hrtimer_sleeper {
	struct hrtimer timer;
	struct task_struct *task;
};

#pragma clang attribute pop
