"""The model that ddp.yaml and fsdp.yaml train."""

from torch import Tensor, nn


class TinyTransformer(nn.Module):
    """Predicts a token for each position, with one table for reading and writing tokens."""

    def __init__(self, words: int = 32, width: int = 16) -> None:
        super().__init__()
        self.embed = nn.Embedding(words, width)
        layer = nn.TransformerEncoderLayer(width, 2, 2 * width, dropout=0.0, batch_first=True)
        self.blocks = nn.TransformerEncoder(layer, 2)
        self.decode = nn.Linear(width, words, bias=False)
        self.decode.weight = self.embed.weight

    def forward(self, tokens: Tensor) -> Tensor:
        return self.decode(self.blocks(self.embed(tokens)))
