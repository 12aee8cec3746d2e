"""An image pipeline in kornia: augment, find edges and corners, and fit a warp by gradient descent."""

import sys

import kornia as K
import torch

torch.manual_seed(0)
steps = int(sys.argv[1]) if len(sys.argv) > 1 else 20
augment = K.augmentation.AugmentationSequential(
    K.augmentation.RandomHorizontalFlip(p=0.5),
    K.augmentation.RandomAffine(degrees=10.0, p=1.0),
    K.augmentation.ColorJiggle(0.1, 0.1, 0.1, 0.1, p=1.0),
)
shift = torch.zeros(4, 2, requires_grad=True)
optimizer = torch.optim.Adam([shift], lr=0.1)
for _ in range(steps):
    images = K.geometry.resize(torch.rand(4, 3, 24, 32), (48, 64), antialias=True)
    images = augment(K.filters.gaussian_blur2d(images, (5, 5), (1.5, 1.5)))
    gray = K.color.rgb_to_grayscale(K.enhance.adjust_gamma(images.clamp(0.01, 1), 0.9))
    edges = K.morphology.dilation(K.filters.canny(gray)[1], torch.ones(3, 3))
    corners = K.feature.harris_response(K.filters.median_blur(gray, (3, 3)))
    lab = K.enhance.normalize(K.color.rgb_to_lab(images), torch.tensor([50.0, 0, 0]), torch.full((3,), 25.0))
    target = K.geometry.translate(gray, torch.tensor([[2.0, -1.0]]).expand(4, 2))
    moved = K.geometry.translate(gray, shift + 0.3)
    loss = K.losses.ssim_loss(moved, target, 5) + K.losses.charbonnier_loss(
        K.filters.sobel(moved), K.filters.sobel(target), "mean"
    )
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(loss.item(), edges.sum().item(), corners.sum().item(), lab.sum().item(), torch.rand(()).item())
