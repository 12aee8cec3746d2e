"""Trains a small Llama and a small BERT classifier from transformers, evaluates them, and generates."""

import sys

import torch
import transformers

torch.manual_seed(0)
steps = int(sys.argv[1]) if len(sys.argv) > 1 else 20
sizes = {"vocab_size": 200, "hidden_size": 32, "intermediate_size": 64, "max_position_embeddings": 64}
sizes |= {"num_hidden_layers": 2, "num_attention_heads": 4}
llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_key_value_heads=2))
bert = transformers.BertForSequenceClassification(transformers.BertConfig(**sizes, num_labels=3))
optimizer = torch.optim.AdamW([*llama.parameters(), *bert.parameters()], lr=1e-3)
for step in range(steps):
    length = (24, 32)[step % 2]
    mask = (torch.arange(length) < torch.randint(length // 2, length + 1, (4, 1))).long()
    tokens = torch.randint(3, 200, (4, length)) * mask
    loss = llama(input_ids=tokens, attention_mask=mask, labels=tokens.masked_fill(mask == 0, -100)).loss
    loss = loss + bert(input_ids=tokens, attention_mask=mask, labels=tokens[:, 0] % 3).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
with torch.no_grad():
    scores = bert.eval()(input_ids=tokens, attention_mask=mask).logits
    text = llama.eval().generate(tokens[:1, :4], max_new_tokens=2, do_sample=False)
print(loss.item(), scores.sum().item(), text.tolist(), torch.rand(()).item())
