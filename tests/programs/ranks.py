"""Two ranks of PyTorch. Rank 1 augments slowly, and two batches of each rank's load slowly."""

import time

import torch
import torch.distributed as distributed

STEPS = 24


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        return self.decode(index)

    def decode(self, index):
        time.sleep(1.6 if index in (8, 19) else 0)
        return torch.ones(8)


def augment(batch):
    time.sleep(0.1 if distributed.get_rank() == 1 else 0.001)
    return batch


def train_step(batch):
    model(augment(batch)).sum().backward()


distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
for batch in torch.utils.data.DataLoader(Images(), num_workers=2):
    train_step(batch)
distributed.destroy_process_group()
