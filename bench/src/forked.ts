import { type ChildProcess, fork, type Serializable } from 'node:child_process'
import { once } from 'node:events'

/** A module in a process of its own, which answers each message with one. It must exit on `disconnect`. */
export class Forked {
  readonly #child: ChildProcess
  readonly #exited: Promise<unknown>

  constructor(module: URL, input: unknown, execArgv = process.execArgv) {
    this.#child = fork(module, [JSON.stringify(input)], { execArgv, serialization: 'advanced' })
    this.#exited = once(this.#child, 'exit')
  }

  /** Without a message, it waits for the process's first. */
  async ask<T>(message?: Serializable): Promise<T> {
    if (message !== undefined) this.#child.send(message)
    const died = this.#exited.then(() => Promise.reject(new Error('a benchmark process has died')))
    return (await Promise.race([once(this.#child, 'message'), died]))[0]
  }

  async end(): Promise<void> {
    if (this.#child.connected) this.#child.disconnect()
    await this.#exited
  }
}
