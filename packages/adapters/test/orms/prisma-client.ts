import { execFile } from 'node:child_process'
import { hash } from 'node:crypto'
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync, writeFileSync } from 'node:fs'
import { createRequire } from 'node:module'
import { join } from 'node:path'
import { promisify } from 'node:util'

const require = createRequire(import.meta.url)
const GENERATED = join(import.meta.dirname, 'generated')

/** The class of a client for these models. It is kept between runs, since generating takes seconds. */
export async function generatePrisma(provider, models) {
  const schema = `generator client {
      provider = "prisma-client-js"
      output = "./client"
      previewFeatures = ["views"]
    }
    datasource db {
      provider = "${provider}"
    }
    ${models}`
  const folder = join(GENERATED, hash('sha1', require('prisma/package.json').version + schema))
  if (!existsSync(folder)) {
    mkdirSync(GENERATED, { recursive: true })
    const draft = mkdtempSync(`${folder}-`)
    writeFileSync(join(draft, 'schema.prisma'), schema)
    // Generating needs no schema engine, so the variable keeps Prisma from downloading one.
    const env = { ...process.env, CHECKPOINT_DISABLE: '1', PRISMA_SCHEMA_ENGINE_BINARY: process.execPath }
    await promisify(execFile)('npx', ['prisma', 'generate', '--schema', join(draft, 'schema.prisma')], {
      env,
    })
    if (existsSync(folder)) rmSync(draft, { recursive: true })
    else renameSync(draft, folder)
  }
  return require(join(folder, 'client')).PrismaClient
}
