/** A trie, whose nodes mostly have one child and so need no Map. */
export class Trie<Step, Value> {
  value: Value | undefined = undefined
  #step: Step | undefined = undefined
  #child: Trie<Step, Value> | undefined = undefined
  #others: Map<Step, Trie<Step, Value>> | undefined = undefined

  next(step: Step): Trie<Step, Value> | undefined {
    return this.#step === step ? this.#child : this.#others?.get(step)
  }

  /** Adds a step that this node does not have. */
  grow(step: Step): Trie<Step, Value> {
    const child = new Trie<Step, Value>()
    if (this.#child === undefined) {
      this.#step = step
      this.#child = child
    } else {
      this.#others ??= new Map()
      this.#others.set(step, child)
    }
    return child
  }

  find(steps: readonly Step[]): Value | undefined {
    let node: Trie<Step, Value> | undefined = this
    for (let i = 0; node !== undefined && i < steps.length; i++) node = node.next(steps[i] as Step)
    return node?.value
  }

  add(steps: readonly Step[], value: Value): Value {
    let node: Trie<Step, Value> = this
    for (const step of steps) node = node.next(step) ?? node.grow(step)
    node.value = value
    return value
  }
}
