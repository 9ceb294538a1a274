"""One rank of a run that trains through Accelerate and Lightning. It prints the first item of each batch it got."""

import json
import pickle
import time

import accelerate
import lightning
import torch

from workbench import measure


def loader():
    return torch.utils.data.DataLoader(torch.arange(64.0), batch_size=8)


def show(name, batches):
    print(json.dumps({"loop": name, "items": sorted(int(item) for batch in batches for item in batch)}), flush=True)


def train(name, batches):
    seen = []
    for batch in batches:
        time.sleep(0.01)
        batches.loss(0.5)
        seen.append(batch)
    show(name, seen)


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def training_step(self, batch):
        self.seen.append(batch)
        return (self.weight * batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0)


class ModelWithLoader(Model):
    def train_dataloader(self):
        return measure(loader(), unit="hook")


accelerator = accelerate.Accelerator(cpu=True)
train("before", accelerator.prepare(measure(loader(), unit="before")))
train("after", measure(accelerator.prepare(loader()), unit="after"))
train("pickled", accelerator.prepare(pickle.loads(pickle.dumps(measure(loader(), unit="pickled")))))
quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
for name, model, given in (("fit", Model(), measure(loader(), unit="fit")), ("hook", ModelWithLoader(), None)):
    lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, **quiet).fit(model, given)
    show(name, model.seen)
