/** Gives what `work` does, or `undefined` once `ms` have passed, unless it is our own work by then. */
export function unlessSlow<T>(
  work: Promise<T>,
  ms: number,
  isOwn = (): boolean => false,
): Promise<T | undefined> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => isOwn() || resolve(undefined), ms)
    work.then(resolve, reject).finally(() => clearTimeout(timer))
  })
}
