import pg from 'pg'
import { FeedSetupError } from '../feed/options.js'
import { quoted, type Table, WHERE } from './setup.js'

const INSUFFICIENT_PRIVILEGE = '42501'

async function administer(client: pg.Client, statement: string, also = ''): Promise<void> {
  try {
    await client.query(statement)
  } catch (cause) {
    if ((cause as pg.DatabaseError).code !== INSUFFICIENT_PRIVILEGE) throw cause
    throw new FeedSetupError(
      WHERE,
      [`this user lacks a privilege; an administrator must run: ${also}${statement};`],
      { cause },
    )
  }
}

/** The publication and the slot of one feed, which share a name. */
export class Slot {
  readonly #client: pg.Client
  readonly #name: string

  constructor(client: pg.Client, name: string) {
    this.#client = client
    this.#name = name
  }

  /** Makes what is missing. `beforeGap` is awaited first, if changes may have gone unrecorded. */
  async ensure(tables: readonly Table[], beforeGap: () => Promise<void>): Promise<boolean> {
    const client = this.#client
    const name = this.#name
    const publication = await client.query('select from pg_publication where pubname = $1', [name])
    const published = await client.query(
      'select schemaname, tablename from pg_publication_tables where pubname = $1',
      [name],
    )
    const missing = [
      ...new Set(
        tables
          .filter(
            (table) =>
              !published.rows.some((row) => row.schemaname === table.schema && row.tablename === table.name),
          )
          .map(quoted),
      ),
    ]
    const [slot] = (
      await client.query('select wal_status from pg_replication_slots where slot_name = $1', [name])
    ).rows
    // A slot cannot decode changes from before its publication.
    const isUsable = slot !== undefined && slot.wal_status !== 'lost' && publication.rowCount === 1
    if (isUsable && missing.length === 0) return false
    await beforeGap()
    if (!isUsable) await this.#dropSlot()
    if (publication.rowCount === 0) {
      await administer(
        client,
        `CREATE PUBLICATION ${name} FOR TABLE ${missing.join(', ')} WITH (publish_via_partition_root = true)`,
      )
    } else if (missing.length > 0)
      await administer(client, `ALTER PUBLICATION ${name} ADD TABLE ${missing.join(', ')}`)
    if (!isUsable) {
      const grant = `ALTER ROLE ${pg.escapeIdentifier(client.user ?? '')} REPLICATION; `
      await administer(client, `SELECT pg_create_logical_replication_slot('${name}', 'pgoutput')`, grant)
    }
    return true
  }

  /** Ends the connection of a former leader that has stalled. */
  async vacate(): Promise<void> {
    const sql =
      'select pg_terminate_backend(active_pid) from pg_replication_slots where slot_name = $1 and active'
    for (let tries = 0; tries < 20 && (await this.#client.query(sql, [this.#name])).rowCount !== 0; tries++) {
      await this.#client.query('select pg_sleep(0.05)')
    }
  }

  async remove(): Promise<void> {
    await this.#dropSlot()
    await administer(this.#client, `DROP PUBLICATION IF EXISTS ${this.#name}`)
  }

  async #dropSlot(): Promise<void> {
    await this.vacate()
    await this.#client.query(
      'select pg_drop_replication_slot(slot_name) from pg_replication_slots where slot_name = $1',
      [this.#name],
    )
  }
}
