export interface Advice {
  readonly cache: string
}
