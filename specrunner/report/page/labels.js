// Shortens long names by leaving out the words that they share, so that those in which they differ stay in sight.

const WORD_OF_A_NAME = /[^\s_/.-]*[\s_/.-]*/g;
const VARIABLE = /[^,]*,*/g;

/** A function of one of `texts` and a number of characters. `word` matches a word with what ends it. */
function shortener(texts, word) {
  const wordsOf = (text) => text.match(word).slice(0, -1);
  const root = new Map();
  for (const text of new Set(texts)) {
    let node = root;
    for (const word of wordsOf(text)) node = node.get(word) ?? node.set(word, new Map()).get(word);
  }
  return (text, room) => {
    if (text.length <= room) return text;
    const words = wordsOf(text);
    let node = root;
    const forks = words.map((word) => {
      const isFork = node.size > 1;
      node = node.get(word);
      return isFork;
    });
    const last = forks.lastIndexOf(true);
    const joined = () => words.slice(0, last + 1).join("").replace(/…+/g, "…");
    // The first words say what it is, and the word before a difference says what differs.
    for (const keepsNames of [true, false]) {
      for (let n = 0; n < last && joined().length > room; n++) {
        if (!forks[n] && !(keepsNames && (n < 2 || forks[n + 1]))) words[n] = "…";
      }
    }
    return joined() + words.slice(last + 1).join("");
  };
}
