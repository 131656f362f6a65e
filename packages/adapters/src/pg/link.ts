import type pg from 'pg'
import type { Link, Status } from '../sql/dialect.js'
import { type Catalogue, readCatalogue, readVersion } from './catalogue.js'
import { type PgSession, readSession } from './session.js'
import type { Ask } from './values.js'

/** The driver's own `query`, with a promise. It drops the rows that `keeps` refuses. */
export type Send = (
  config: pg.QueryConfig,
  keeps?: (row: readonly unknown[]) => boolean,
) => Promise<pg.QueryResult>

const STATUSES: Record<string, Status> = { I: 'idle', T: 'transaction', E: 'failed' }
const [BOOLEAN, SMALLINT, INTEGER, OID, JSON_TEXT, JSONB] = [16, 21, 23, 26, 114, 3802]
const PARSERS: Record<number, (text: string) => unknown> = {
  ...{ [BOOLEAN]: (text) => text === 't', [SMALLINT]: Number, [INTEGER]: Number, [OID]: Number },
  ...{ [JSON_TEXT]: JSON.parse, [JSONB]: JSON.parse },
}
/** An application may have replaced the driver's. */
const OWN_TYPES = { getTypeParser: (oid: number) => PARSERS[oid] ?? String } as pg.CustomTypesConfig

export function asking(send: Send): Ask {
  return async (text) => [await send({ text, types: OWN_TYPES })].flat().at(-1)?.rows ?? []
}

/** Follows a client's state by the messages of its server. */
export class PgLink implements Link<PgSession, Catalogue> {
  status: Status = 'idle'
  #waiting: (() => void)[] = []
  readonly #ask: Ask

  constructor(
    private readonly client: pg.Client & { readyForQuery?: boolean },
    private readonly send: Send,
    private readonly closed: () => void,
  ) {
    this.#ask = asking(send)
    client.connection.on('readyForQuery', ({ status }: { status: string }) =>
      this.#change(STATUSES[status] ?? 'failed'),
    )
    client.connection.on('end', () => this.close())
  }

  close(): void {
    this.#change('closed')
  }

  /** An error is reported before the server says that it is ready. */
  async settle(): Promise<void> {
    while (this.client.readyForQuery === false && this.status !== 'closed')
      await new Promise<void>((wake) => this.#waiting.push(wake))
  }

  command(text: string): Promise<unknown> {
    return this.send({ text })
  }

  readSession(): Promise<PgSession> {
    return readSession(this.#ask)
  }

  readVersion(): Promise<string> {
    return readVersion(this.#ask)
  }

  readCatalogue(): Promise<Catalogue> {
    return readCatalogue(this.#ask)
  }

  #change(status: Status): void {
    if (this.status === 'closed') return
    this.status = status
    for (const wake of this.#waiting.splice(0)) wake()
    if (status === 'closed') this.closed()
  }
}
